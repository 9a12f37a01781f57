// Reads the elements of a plain array for which IsNumber is true.
#pragma once

#include <cstdint>
#include <string>

#include "core/columns/array_view.h"

namespace sparseprep {

// Booleans count as numbers.
bool IsNumber(ArrowType type);

// Returns n such that a float of this type represents every integer of magnitude up to 2^n.
int GetExactIntegerBits(ArrowType type);

// Writes each element's value as a 64-bit pattern, and returns their count. It stops at a decimal
// that is not a whole number in [0, 2^64), and at a float that is fractional or may be rounded.
int64_t ReadIntegers(const ArrayView& view, Selection elements, int64_t* integers);

// Writes the double that is nearest to each element.
void ReadDoubles(const ArrayView& view, Selection elements, double* doubles);

std::string FormatNumber(const ArrayView& view, int64_t element);

}  // namespace sparseprep
