// The generator's source of randomness, built so that a kernel can be shrunk.
//
// A choice depends on the seed and on its path through the nested parts of the kernel, and not on
// the choices before it. So one can be replaced by its simplest alternative, which is always the
// first, and the other parts stay as they were. The result is as valid as any generated kernel.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

namespace kiln::fuzz {

// SplitMix64's step. The standard library's distributions differ between implementations.
constexpr uint64_t scramble(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// C++ leaves the order of a call's arguments open, so no call may have two that make choices.
class Choices {
 public:
  using Key = uint64_t;

  explicit Choices(uint64_t seed, std::set<Key> simplified = {})
      : seed_(seed), simplified_(std::move(simplified)), last_(scramble(seed)) {}

  // However many choices are made while it lives, those after it are the same.
  class Part {
   public:
    explicit Part(Choices& choices) : choices_(choices), resume_(choices.next_key()) {
      choices.last_ = ~resume_;
    }
    Part(const Part&) = delete;
    Part& operator=(const Part&) = delete;
    ~Part() { choices_.last_ = resume_; }

   private:
    Choices& choices_;
    Key resume_;
  };

  int below(int count) {
    const Key key = next_key();
    if (simplified_.contains(key) || key % count == 0) return 0;
    made_.push_back(key);
    return static_cast<int>(key % count);
  }
  int between(int low, int high) { return low + below(high - low + 1); }
  bool chance(int percent) { return by_weight({100 - percent, percent}) == 1; }
  template <class T>
  T one_of(std::initializer_list<T> alternatives) {
    return alternatives.begin()[below(static_cast<int>(alternatives.size()))];
  }
  // The index of one of the weights.
  int by_weight(const std::vector<int>& weights) {
    const size_t made_before = made_.size();
    int rest = below(std::accumulate(weights.begin(), weights.end(), 0));
    if (rest < weights[0]) made_.resize(made_before);
    int index = 0;
    while (rest >= weights[index]) rest -= weights[index++];
    return index;
  }

  // For making the same choices again.
  Key position() const { return last_; }
  void rewind(Key position) { last_ = position; }

  uint64_t seed() const { return seed_; }
  // Those that could be simpler, in the order in which they were made.
  const std::vector<Key>& made() const { return made_; }

 private:
  Key next_key() { return last_ = scramble(last_); }

  uint64_t seed_;
  std::set<Key> simplified_;
  Key last_;
  std::vector<Key> made_;
};

}  // namespace kiln::fuzz
