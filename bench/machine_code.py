"""Counts the instructions of a kernel's machine code, by the unit that runs them."""

import math
import operator
import re
from collections import Counter
from dataclasses import dataclass

import networkx

# The first pattern that matches an opcode counts. NVIDIA's are in capitals.
UNITS = {
    "matrix": r"[HIQODB]G?MMA|UTC\w*MMA|v_(mfma|wmma)",
    "global": r"LDG|STG|ATOMG|RED|UTMA|(global|buffer|flat|tensor)_",
    "shared": r"LDS|STS|SHFL|ds_",
    "spill": r"LDL|STL|scratch_",
    "special": r"MUFU|v_(exp|log|rcp|rsq|sqrt|sin|cos)_",
    "scalar": r"U[A-Z]|R2UR|S2UR|BRA|BAR|SYNCS|DEPBAR|s_",
    "arithmetic": r"",
}
# They only pad the code, or tell the hardware of a hazard.
IGNORED = re.compile(r"NOP|s_(nop|code_end|delay_alu|clause|wait_alu)")
SASS_LINE = re.compile(r"\s+/\*[0-9a-f]+\*/\s+(?:@!?U?P\w+\s+)?([A-Z][\w.]*)([^;]*);")
AMD_LINE = re.compile(r"\s+([a-z]\w+)(.*)")
LABEL = re.compile(r"(\.L\w+):?")
# As in HMMA.16816, HGMMA.64x256x16 and v_mfma_f32_16x16x32_f16.
SHAPE = re.compile(r"(\d+)x(\d+)x(\d+)|MMA\.(?:SF\.)?(16|8)(8)(\d+)")
WARPS_IN_GROUP = 4
BRANCH = re.compile(r"BRA|s_c?branch")
# Nothing follows these, unless they have a predicate.
LEAVES = re.compile(r"BRA$|EXIT|s_branch|s_endpgm")


@dataclass(frozen=True)
class Counts:
    """Of one warp, for one pass through some code."""

    units: Counter[str]
    multiply_adds: float
    lane_bytes: int  # that one lane moves to and from global memory
    is_loop: bool


def unit_of(opcode: str) -> str:
    return next(unit for unit, pattern in UNITS.items() if re.match(pattern, opcode))


def multiply_adds_of(opcode: str) -> float:
    shape = SHAPE.search(opcode)
    if not shape:
        return 0
    count = math.prod(int(extent) for extent in shape.groups() if extent)
    return count / WARPS_IN_GROUP if "GMMA" in opcode else count


def lane_bytes_of(opcode: str) -> int:
    if re.match(r"LDGDEPBAR|UTMA|tensor_|\w+_(inv|wb)", opcode):
        return 0
    if bits := re.search(r"[._][USbuif]?(8|16|32|64|96|128)(?:$|[._])", opcode):
        return int(bits[1]) // 8
    if words := re.search(r"dwordx(\d)", opcode):
        return 4 * int(words[1])
    return 1 if "byte" in opcode else 2 if "short" in opcode else 4


def count(opcodes: list[str], is_loop: bool) -> Counts:
    return Counts(
        Counter(map(unit_of, opcodes)),
        sum(multiply_adds_of(opcode) for opcode in opcodes if unit_of(opcode) == "matrix"),
        sum(lane_bytes_of(opcode) for opcode in opcodes if unit_of(opcode) == "global"),
        is_loop,
    )


def read_flow(assembly: str, is_nvidia: bool) -> tuple[list[str], networkx.DiGraph]:
    """The opcodes, and for the index of each, those that may run next."""
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    jumps: list[tuple[int, str]] = []
    flow = networkx.DiGraph()
    for line in assembly.splitlines():
        if label := LABEL.match(line):
            labels[label[1]] = len(opcodes)
        found = (SASS_LINE if is_nvidia else AMD_LINE).match(line)
        if line.startswith(("\t.section\t.rodata", "\t.amdgpu_metadata")) and opcodes:
            break
        if not found or IGNORED.match(found[1]):
            continue
        index, (opcode, operands) = len(opcodes), found.groups()
        opcodes.append(opcode)
        if BRANCH.match(opcode) and (target := LABEL.search(operands)):
            jumps.append((index, target[1]))
        if not LEAVES.match(opcode) or (is_nvidia and re.search(r"@|\bU?P\d", line)):
            flow.add_edge(index, index + 1)
    flow.add_edges_from((index, labels[label]) for index, label in jumps if label in labels)
    return opcodes, flow


def find_loops(flow: networkx.DiGraph) -> list[set[int]]:
    """Inner ones too. The order of the text says nothing, since rare paths lie out of line."""
    loops = []
    for loop in networkx.strongly_connected_components(flow):
        if len(loop) == 1:
            continue
        entries = (it for it in loop if any(before not in loop for before in flow.pred[it]))
        header = min(entries, default=min(loop))
        body = flow.subgraph(loop).copy()
        body.remove_edges_from(list(body.in_edges(header)))
        loops += [loop, *find_loops(body)]
    return loops


def hottest_part(assembly: str, is_nvidia: bool) -> Counts:
    """The innermost loop that multiplies the most, or else moves the most, or else all the code.

    `assembly` is from nvdisasm, or AMD's.
    """
    opcodes, flow = read_flow(assembly, is_nvidia)
    loops = [(it, count([opcodes[at] for at in it], is_loop=True)) for it in find_loops(flow)]
    for work in ("multiply_adds", "lane_bytes"):
        working = [(loop, counts) for loop, counts in loops if getattr(counts, work)]
        innermost = [counts for loop, counts in working if not any(it < loop for it, _ in working)]
        if innermost:
            return max(innermost, key=operator.attrgetter(work))
    return count(opcodes, is_loop=False)
