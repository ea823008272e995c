// How device_print and device_assert reach the host: through a buffer of 64-bit words that the
// kernel takes as a hidden argument. The user's text never enters the kernel's code.
#pragma once

namespace kiln::detail::report {

// A record is its site's number plus one, the program's three ids, and then a word for each element
// that is printed, or the index of the first that failed.
inline constexpr int kRecordHeader = 4;

// The buffer starts with the count of words that prints have asked for, and the record of the first
// failed assertion. Both start as zeros. The records of prints follow.
inline constexpr int kUsedWords = 0;
inline constexpr int kFailure = 1;
inline constexpr int kPrints = kFailure + kRecordHeader + 1;
inline constexpr int kPrintWords = (1 << 20) + kRecordHeader;

}  // namespace kiln::detail::report
