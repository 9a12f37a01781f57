#include "sparseprep/array.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace sparseprep {
namespace {

TEST(ArrayTest, ASliceKeepsItsMemoryAlive) {
  Array<int32_t> array = {1, 2, 3, 4};
  const std::weak_ptr<const void> memory = array.owner();
  Array<int32_t> slice = array.Slice(1, 2);
  array = {};
  ASSERT_FALSE(memory.expired());
  EXPECT_EQ(std::vector(slice.begin(), slice.end()), (std::vector{2, 3}));
  slice = {};
  EXPECT_TRUE(memory.expired());
}

}  // namespace
}  // namespace sparseprep
