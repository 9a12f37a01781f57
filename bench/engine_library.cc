// A C interface to the engine, so that bench/engine.py can time it in the same process as the
// baselines. Input arrays are not copied: the caller keeps them alive until their job is deleted.
// A function that fails returns false or null, and GetLastError returns the error message.

#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "bench/job.h"
#include "sparseprep/arrow.h"
#include "sparseprep/engine.h"
#include "sparseprep/vector_target.h"
#include "tests/support/cases.h"

namespace sparseprep::bench {

// `width` is the size of an element in bytes, or 0 if the tensor is absent.
struct TensorView {
  const void* data;
  int64_t size;
  int64_t width;
};

struct BatchView {
  TensorView lengths;
  TensorView values;
  TensorView weights;
  TensorView strides;
  TensorView inverse_indices;
  int64_t batch_size;
};

struct ResultView {
  BatchView batch;
  TensorView permutation;
  TensorView reverse_indices;
};

namespace {

thread_local std::string last_error;

template <class T>
std::optional<Array<T>> ToArray(const TensorView& view) {
  if (view.width != sizeof(T)) return std::nullopt;
  return Array<T>(std::span(static_cast<const T*>(view.data), view.size), nullptr);
}

Batch ToBatch(const BatchView& view, const Keys& keys) {
  const bool is_int64 = view.values.width == sizeof(int64_t);
  return {.keys = keys,
          .lengths = ToArray<int32_t>(view.lengths).value(),
          .values = is_int64 ? Integers(ToArray<int64_t>(view.values).value())
                             : Integers(ToArray<int32_t>(view.values).value()),
          .id_type = is_int64 ? IdType::kInt64 : IdType::kInt32,
          .weights = ToArray<float>(view.weights),
          .batch_size = view.batch_size,
          .strides = ToArray<int32_t>(view.strides),
          .inverse_indices = ToArray<int32_t>(view.inverse_indices)};
}

template <class T>
TensorView ToView(const Array<T>& array) {
  return {array.data(), std::ssize(array), sizeof(T)};
}

TensorView ToView(const Integers& integers) {
  return std::visit([](const auto& array) { return ToView(array); }, integers);
}

template <class T>
TensorView ToView(const std::optional<T>& array) {
  return array ? ToView(*array) : TensorView{};
}

Keys ToKeys(const char* const* names, int64_t key_count) {
  return Keys(std::vector<std::string>(names, names + key_count));
}

// Returns a job that has no input and no `run` function, or null if the plan is invalid.
Job* CompileJob(const char* plan_json, const Keys& keys) try {
  Plan plan = test::ParsePlan(plan_json);
  absl::StatusOr<Program> program = Program::Compile(plan, keys);
  if (!RecordStatus(program.status())) return nullptr;
  return new Job{.plan = std::move(plan), .program = *std::move(program)};
} catch (const std::exception& error) {
  last_error = error.what();
  return nullptr;
}

}  // namespace

bool RecordStatus(const absl::Status& status) {
  if (!status.ok()) last_error = status.ToString();
  return status.ok();
}

#pragma GCC visibility push(default)
extern "C" {

const char* GetLastError() { return last_error.c_str(); }

bool SetVectorTarget(const char* name) { return RecordStatus(UseVectorTarget(name)); }

const char* GetVectorTarget() {
  static std::string name;
  name = ActiveVectorTarget();
  return name.c_str();
}

// Returns the names of the supported vector targets, each followed by a space.
const char* ListVectorTargets() {
  static std::string names;
  names.clear();
  for (const std::string& name : VectorTargets()) names += name + " ";
  return names.c_str();
}

Engine* CreateEngine(int thread_count) {
  return new Engine({.threads = thread_count, .max_output_bytes = kMaxOutputBytes});
}

void DeleteEngine(Engine* engine) { delete engine; }

// If `narrow` is set, the result may store its ids in 32 bits and its lengths in 8.
Job* CreateJob(const Engine* engine, const char* plan_json, const char* const* key_names,
               int64_t key_count, const BatchView* views, int64_t batch_count, bool narrow) {
  const Keys keys = ToKeys(key_names, key_count);
  Job* job = CompileJob(plan_json, keys);
  if (job == nullptr) return nullptr;
  for (const BatchView& view : std::span(views, batch_count)) {
    job->batches.push_back(ToBatch(view, keys));
  }
  job->run = [engine, narrow](const Job& self) {
    return engine->Run(self.program, self.batches,
                       {.narrow_ids = narrow, .narrow_lengths = narrow});
  };
  return job;
}

// CreateJob for a plan that starts with `extract`. Takes ownership of `stream`.
Job* CreateTableJob(const Engine* engine, const char* plan_json, ArrowArrayStream* stream,
                    bool narrow) {
  absl::StatusOr<Table> table = ImportArrowStream(stream);
  if (!RecordStatus(table.status())) return nullptr;
  Job* job = CompileJob(plan_json, table->names);
  if (job == nullptr) return nullptr;
  job->run = [engine, narrow, input = *std::move(table)](const Job& self) {
    return engine->RunTables(self.program, std::span(&input, 1),
                             {.narrow_ids = narrow, .narrow_lengths = narrow});
  };
  return job;
}

// Gives one batch its own key order. `key_names` has as many names as the job has keys.
void SetBatchKeys(Job* job, int64_t batch_index, const char* const* key_names) {
  job->batches[batch_index].keys = ToKeys(key_names, std::ssize(job->program.keys()));
}

void DeleteJob(Job* job) { delete job; }

// The timed operation: it validates the input, runs the stages and releases the result.
bool RunJob(const Job* job) { return RecordStatus(job->run(*job).status()); }

// Runs `job` and points `view` at the result, which stays valid until ReleaseResult.
bool RunJobAndRetainResult(Job* job, ResultView* view) {
  absl::StatusOr<Result> result = job->run(*job);
  if (!RecordStatus(result.status())) return false;
  job->retained_result = *std::move(result);
  const Batch& batch = job->retained_result.batch;
  const auto& narrow_lengths = job->retained_result.narrow_lengths;
  view->batch = {.lengths = narrow_lengths ? ToView(narrow_lengths) : ToView(batch.lengths),
                 .values = ToView(batch.values),
                 .weights = ToView(batch.weights),
                 .strides = ToView(batch.strides),
                 .inverse_indices = ToView(batch.inverse_indices),
                 .batch_size = *batch.batch_size};
  view->permutation = ToView(job->retained_result.permutation);
  view->reverse_indices = ToView(job->retained_result.reverse_indices);
  return true;
}

void ReleaseResult(Job* job) { job->retained_result = {}; }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace sparseprep::bench
