#pragma once

#include <string>

namespace sparseprep {

// The serialized inputs from which a request's Program is compiled.
struct ProgramSource {
  // The request's serialized `plan` fields, including tags, so that they parse as a ProcessRequest.
  std::string plan_fields;
  // The first batch's serialized `keys` fields, or the first table's `names` fields, including
  // tags. The two have the same field number.
  std::string key_fields;

  friend bool operator==(const ProgramSource&, const ProgramSource&) = default;
};

}  // namespace sparseprep
