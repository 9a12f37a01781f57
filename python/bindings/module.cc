// The native module, for `sparseprep.Engine`, tables and requests. python/sparseprep/_native.pyi
// documents it.
#define SPARSEPREP_DEFINE_NUMPY_API
#include "python/bindings/python_api.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <span>
#include <string_view>
#include <vector>

#include "python/bindings/batch_reader.h"
#include "python/bindings/call_support.h"
#include "python/bindings/fork_guard.h"
#include "python/bindings/request_functions.h"
#include "python/bindings/result_writer.h"
#include "python/bindings/runner.h"
#include "python/bindings/table_functions.h"
#include "python/bindings/table_reader.h"
#include "service/server/admission/host.h"
#include "service/server/admission/sizing.h"

namespace sparseprep {
namespace {

struct CancellationFlag {
  std::atomic<bool> is_set = false;
};

RunOptions MakeRunOptions(bool offsets, bool key_health, const CancellationFlag& cancellation,
                          double timeout_seconds) {
  RunOptions options{
      .offsets = offsets, .cancelled = &cancellation.is_set, .key_health = key_health};
  if (timeout_seconds != HUGE_VAL) {
    using Clock = std::chrono::steady_clock;
    const std::chrono::duration<double> timeout(std::max(timeout_seconds, 0.0));
    options.deadline = Clock::now() + std::chrono::ceil<Clock::duration>(timeout);
  }
  return options;
}

nb::object RunAndConvert(Runner& runner, const RunRequest& request, const nb::list& input_keys) {
  const absl::StatusOr<RunOutput> output = RunWithoutGil([&] { return runner.Run(request); });
  if (!output.ok()) return DescribeFailure(output.status());
  return BuildResultFields(*output, input_keys);
}

nb::object RunBatches(Runner& runner, const nb::bytes& serialized_plan, const nb::list& batches,
                      bool offsets, bool key_health, const CancellationFlag& cancellation,
                      double timeout_seconds) {
  BatchReader reader;
  RunRequest request =
      reader.ReadRequest({serialized_plan.c_str(), serialized_plan.size()}, batches);
  request.options = MakeRunOptions(offsets, key_health, cancellation, timeout_seconds);
  return RunAndConvert(runner, request, reader.first_keys());
}

nb::object RunTables(Runner& runner, const nb::bytes& serialized_plan, const nb::list& tables,
                     bool offsets, bool key_health, const CancellationFlag& cancellation,
                     double timeout_seconds) {
  const auto get_table = [&](size_t index) -> const Table& {
    return nb::cast<const ImportedTable&>(tables[index]).table;
  };
  const Table& first = get_table(0);
  const std::vector<std::string_view> names(first.names.begin(), first.names.end());
  // The engine takes adjacent tables. A copy shares the buffers, but allocates for each chunk.
  std::vector<Table> copies(tables.size() > 1 ? tables.size() : 0);
  for (size_t i = 0; i < copies.size(); ++i) copies[i] = get_table(i);
  const RunRequest request{
      .source = MakeProgramSource({serialized_plan.c_str(), serialized_plan.size()}, names),
      .tables = copies.empty() ? std::span<const Table>(&first, 1) : std::span<const Table>(copies),
      .options = MakeRunOptions(offsets, key_health, cancellation, timeout_seconds)};
  return RunAndConvert(runner, request, nb::list());
}

void DefineModule(nb::module_& module) {
  if (PyArray_ImportNumPyAPI() < 0) nb::raise_python_error();
  RegisterForkHandlers();
  // A daemon thread, or a global of the user's, may hold an engine until the process exits.
  nb::set_leak_warnings(false);

  module.attr("MAX_THREADS") = kMaxThreads;
  module.attr("DEFAULT_MAX_OUTPUT_BYTES") = EngineOptions().max_output_bytes;
  module.def("count_usable_cpus", [] { return CountUsableCpus(ReadCgroupLimits()); });
  nb::class_<CancellationFlag>(module, "CancellationFlag")
      .def(nb::init<>())
      .def("set", [](CancellationFlag& flag) { flag.is_set = true; })
      .def("is_set", [](const CancellationFlag& flag) { return flag.is_set.load(); });
  nb::class_<Runner>(module, "Runner")
      .def(nb::init<int, int64_t>())
      .def_prop_ro("thread_count", &Runner::thread_count)
      .def("run_batches", RunBatches)
      .def("run_tables", RunTables);
  DefineTableFunctions(module);
  DefineRequestFunctions(module);
}

}  // namespace
}  // namespace sparseprep

NB_MODULE(_native, module) { sparseprep::DefineModule(module); }
