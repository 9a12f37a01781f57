// Makes it safe to fork, as a DataLoader does, in a process that uses the engine.
#pragma once

namespace sparseprep {

// While one exists, `fork` waits, so that the child inherits no lock that the engine holds.
// Construct it with the GIL held: the forking thread holds the GIL, so no new run can then start.
// Destroy it before reacquiring the GIL.
class ForkBlocker {
 public:
  ForkBlocker();
  ~ForkBlocker();
  ForkBlocker(const ForkBlocker&) = delete;
  ForkBlocker& operator=(const ForkBlocker&) = delete;
};

// Returns how many of `thread_count` threads a new engine may use. That is 1 if an ancestor process
// had a multi-threaded engine: oneTBB's workers do not survive a fork, and may leave locks held.
int ReserveThreads(int thread_count);

// Call it once, before the functions above.
void RegisterForkHandlers();

}  // namespace sparseprep
