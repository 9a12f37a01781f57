// An element is absent if it is null, NaN or an empty string, at any level of encoding.
#pragma once

#include <cstdint>

#include "core/columns/array_view.h"

namespace sparseprep {

// Returns false if the type and the lack of a validity bitmap imply that all elements are present.
bool MayHaveAbsentElements(const ArrayView& view);
// The same for at least one of its `elements`. It reads the sizes of consecutive strings.
bool MayHaveAbsentElements(const ArrayView& view, Selection elements);

// Writes 1 for each present element, and 0 for each absent one. A malformed element counts as
// present, so that reading it reports the error.
void MarkPresent(const ArrayView& view, Selection elements, uint8_t* present);

}  // namespace sparseprep
