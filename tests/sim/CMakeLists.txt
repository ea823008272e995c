# Tests of the machine simulator.
