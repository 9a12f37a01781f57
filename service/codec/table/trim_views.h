#pragma once

#include <span>
#include <vector>

#include "core/base/arrow_type.h"
#include "sparseprep/allocator.h"
#include "sparseprep/array.h"

namespace sparseprep {

// The size of an element of Arrow's string view and binary view types.

// Returns the buffers of a view array, without most of the bytes of `data_buffers` that `views` do
// not refer to. `validity` is empty or has a bit for each view.
std::vector<Array<char>> TrimViews(const Array<char>& validity, const Array<char>& views,
                                   std::span<const Array<char>> data_buffers, Allocator& allocator);

}  // namespace sparseprep
