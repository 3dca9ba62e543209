// malloc hands large blocks back to the kernel, so each training step faults all its memory in
// again. This allocator keeps it: best fit in large arenas, with free neighbours merged, so that
// what is held follows the peak in use however sizes vary from step to step.
#include "allocator.h"

#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>

namespace flow {
namespace {

constexpr size_t kAlign = 64, kHugePage = 2 << 20, kArena = size_t(1) << 30;
// Smaller blocks are left to malloc: a long-lived one would split a large free range for good.
constexpr size_t kSmall = 32 << 10;

size_t round_up(size_t n, size_t unit) { return (n + unit - 1) / unit * unit; }

class Pool {
 public:
  char* take(size_t size) {
    std::lock_guard lock(mutex_);
    char* p = size < kSmall ? static_cast<char*>(std::aligned_alloc(kAlign, size)) : carve(size);
    TORCH_CHECK_WITH(OutOfMemoryError, p, "could not allocate ", size, " bytes of host memory with ", allocated_, " in use");
    peak_ = std::max(peak_, allocated_ += size);
    if (size < kSmall) small_ += size;
    return p;
  }

  void give(char* p, size_t size) {
    std::lock_guard lock(mutex_);
    allocated_ -= size;
    if (size < kSmall) return small_ -= size, std::free(p);
    auto& [base, arena] = *std::prev(arenas_.upper_bound(p));
    if (auto next = holes_.find(p + size); next != holes_.end()) size += fill(next);
    if (auto next = holes_.lower_bound(p); p != base && next != holes_.begin()) {
      auto before = std::prev(next);
      if (before->first + before->second == p) p = before->first, size += fill(before);
    }
    if (p + size == base + arena.used) arena.used = p - base;
    else dig(p, size);
  }

  void trim() {
    std::lock_guard lock(mutex_);
    for (auto [p, size] : holes_) discard(p, p + size);
    for (auto& [base, arena] : arenas_) {
      discard(base + arena.used, base + arena.size);
      arena.touched = arena.used;
    }
    std::erase_if(arenas_, [](auto& a) { return a.second.used == 0 && munmap(a.second.mapping, a.second.size + kHugePage) == 0; });
  }

  MemoryUse use() {
    std::lock_guard lock(mutex_);
    size_t reserved = small_;
    for (auto& [base, arena] : arenas_) reserved += arena.touched;
    return {int64_t(allocated_), int64_t(peak_), int64_t(reserved)};
  }

  void reset_peak() {
    std::lock_guard lock(mutex_);
    peak_ = allocated_;
  }

 private:
  // Blocks and holes lie in an arena's first `used` bytes; pages past `touched` cost nothing yet.
  struct Arena {
    void* mapping;
    size_t size, used = 0, touched = 0;
  };

  char* carve(size_t size) {
    if (auto best = by_size_.lower_bound({size, nullptr}); best != by_size_.end()) {
      auto [room, p] = *best;
      fill(holes_.find(p));
      if (room > size) dig(p + size, room - size);
      return p;
    }
    // Of the arenas with room at their end, the one that needs the fewest new pages.
    auto cost = [size](const Arena& a) { return std::max(a.used + size, a.touched) - a.touched; };
    auto best = arenas_.end();
    for (auto it = arenas_.begin(); it != arenas_.end(); ++it)
      if (it->second.size - it->second.used >= size && (best == arenas_.end() || cost(it->second) < cost(best->second))) best = it;
    if (best == arenas_.end()) best = map(std::max(kArena, size));
    if (best == arenas_.end()) best = map(size);  // Address space may be limited.
    if (best == arenas_.end()) return nullptr;
    auto& [base, arena] = *best;
    arena.touched = std::max(arena.touched, arena.used += size);
    return base + arena.used - size;
  }

  std::map<char*, Arena>::iterator map(size_t size) {
    size = round_up(size, kHugePage);
    // The spare page aligns the arena, and keeps it from touching the next one.
    void* mapping = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return arenas_.end();
    char* base = reinterpret_cast<char*>(round_up(reinterpret_cast<size_t>(mapping), kHugePage));
#ifdef MADV_HUGEPAGE
    madvise(base, size, MADV_HUGEPAGE);
#endif
    return arenas_.emplace(base, Arena{mapping, size}).first;
  }

  void dig(char* p, size_t size) {
    holes_.emplace(p, size);
    by_size_.emplace(size, p);
  }

  size_t fill(std::map<char*, size_t>::iterator hole) {
    size_t size = hole->second;
    by_size_.erase({size, hole->first});
    holes_.erase(hole);
    return size;
  }

  static void discard(char* from, char* to) {
    size_t begin = round_up(reinterpret_cast<size_t>(from), kHugePage), end = reinterpret_cast<size_t>(to) / kHugePage * kHugePage;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
  }

  std::mutex mutex_;
  std::map<char*, Arena> arenas_;
  std::map<char*, size_t> holes_;
  std::set<std::pair<size_t, char*>> by_size_;
  size_t allocated_ = 0, peak_ = 0, small_ = 0;
};

// Never destroyed: tensors may be freed while the process exits.
Pool& pool = *new Pool;

// A block's size sits in a header before it, because oneDNN frees by the data's address alone.
struct Allocator final : c10::Allocator {
  static void release(void* data) {
    if (!data) return;
    char* p = static_cast<char*>(data) - kAlign;
    pool.give(p, *reinterpret_cast<size_t*>(p));
  }

  c10::DataPtr allocate(size_t n) override {
    if (n == 0) return {nullptr, nullptr, release, c10::Device(c10::kCPU)};
    size_t size = round_up(n, kAlign) + kAlign;
    char* p = pool.take(size);
    *reinterpret_cast<size_t*>(p) = size;
    return {p + kAlign, p + kAlign, release, c10::Device(c10::kCPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* to, const void* from, size_t n) const override { default_copy_data(to, from, n); }
};

}  // namespace

void install_allocator() {
  static std::once_flag once;
  std::call_once(once, [] { c10::SetCPUAllocator(new Allocator, 1); });
}

MemoryUse cpu_memory() { return pool.use(); }
void reset_cpu_peak() { pool.reset_peak(); }
void trim_cpu_memory() { pool.trim(); }

}  // namespace flow
