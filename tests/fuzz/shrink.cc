// Simplifies the generator's choices one at a time, for as long as the failure stays.
#include "shrink.h"

#include <algorithm>
#include <cctype>

#include <absl/time/clock.h>

#include "generator.h"
#include "status_macros.h"

namespace kiln::fuzz {
namespace {

// What stays the same of a failure while its kernel changes. Empty if there is none.
std::string symptom_of(const Case& subject, const WorkerOptions& options) {
  constexpr size_t kLetters = 36;
  std::string symptom;
  run_in_workers(
      1, options, [&](int) { return check(subject); },
      [&](int, const absl::Status& status) { symptom = std::string(status.message()); });
  std::erase_if(symptom, [](unsigned char letter) { return std::isdigit(letter) != 0; });
  return symptom.substr(0, kLetters);
}

struct Attempt {
  std::set<Choices::Key> simplified;
  std::vector<Choices::Key> made;
  Case subject;
};

absl::StatusOr<Attempt> attempt(uint64_t seed, const std::string& device,
                                const std::set<Choices::Key>& simplified) {
  Choices choices(seed, simplified);
  KILN_ASSIGN_OR_RETURN(const Case subject, generate(choices, device));
  return Attempt{simplified, choices.made(), subject};
}

}  // namespace

absl::StatusOr<Case> shrink(uint64_t seed, const std::string& device,
                            const WorkerOptions& options) {
  KILN_ASSIGN_OR_RETURN(Attempt best, attempt(seed, device, {}));
  const std::string symptom = symptom_of(best.subject, options);
  if (symptom.empty()) return absl::NotFoundError("that kernel does not fail");

  std::set<std::string> tried = {best.subject.text()};
  // The first rounds take only the choices that remove much, since trials are dear.
  for (const double most_kept : {0.5, 0.8, 0.95, 1.0, 1.0}) {
    for (size_t index = 0; index < best.made.size() && absl::Now() < options.deadline; ++index) {
      std::set<Choices::Key> simplified = best.simplified;
      simplified.insert(best.made[index]);
      KILN_ASSIGN_OR_RETURN(Attempt next, attempt(seed, device, simplified));
      if (next.subject.ir.size() > most_kept * best.subject.ir.size() ||
          !tried.insert(next.subject.text()).second ||
          symptom_of(next.subject, options) != symptom) {
        continue;
      }
      best = std::move(next);
      --index;  // another choice now has this one's place
    }
  }
  return best.subject;
}

}  // namespace kiln::fuzz
