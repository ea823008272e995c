// The report as one HTML page.
#pragma once

#include <string>

#include "driver/report/summary.h"

namespace kiln::driver {

std::string make_page(const Compilation& compilation, const Summary& summary);

}  // namespace kiln::driver
