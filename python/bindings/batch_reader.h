#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "python/bindings/python_api.h"
#include "python/bindings/runner.h"

namespace sparseprep {

// Returns the fields that a request message would have, so that the service's decoder and cache of
// plans apply unchanged. `keys` are the first batch's keys or the first table's column names.
ProgramSource MakeProgramSource(std::string_view serialized_plan,
                                std::span<const std::string_view> keys);

// Views the arrays of Python `Batch` objects, and keeps them alive. It needs the GIL.
class BatchReader {
 public:
  // `serialized_plan` is a Plan message. The request is valid for the lifetime of this reader.
  RunRequest ReadRequest(std::string_view serialized_plan, const nb::list& batches);

  // The views are valid for the lifetime of this reader.
  std::vector<BatchView> ReadBatches(const nb::list& batches);

  // A copy of the first batch's list of keys.
  const nb::list& first_keys() const { return first_keys_; }

 private:
  BatchView ReadBatch(nb::handle batch);
  std::optional<Keys> ReadKeys(nb::object keys);
  Integers ViewIntegers(nb::object array);

  template <class T>
  Array<T> ViewArray(nb::object array);

  std::vector<nb::object> arrays_;
  nb::list first_keys_;
  // The last list that differed from `first_keys_`, and its contents.
  nb::object other_list_;
  std::optional<Keys> other_keys_;
};

}  // namespace sparseprep
