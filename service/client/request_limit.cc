#include "service/client/request_limit.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "core/base/status.h"
#include "service/client/for_each_array.h"
#include "sparseprep/v1/preprocessor.pb.h"

namespace sparseprep {
namespace {

// A smaller request is cheap to send, so only the server checks its size.
constexpr int64_t kMaxUncheckedBytes = int64_t{16} << 20;

// Returns the bytes per element of the narrowest encoding that fits every `step`th element.
template <class T>
size_t GetNarrowestWidth(const Array<T>& array, size_t step) {
  if constexpr (std::is_integral_v<T>) {
    T min_value = 0;
    T max_value = 0;
    for (size_t i = 0; i < array.size(); i += step) {
      min_value = std::min(min_value, array[i]);
      max_value = std::max(max_value, array[i]);
    }
    const auto fits = [&]<class Signed>(Signed) {
      return min_value < 0 ? std::in_range<Signed>(min_value) && std::in_range<Signed>(max_value)
                           : std::in_range<std::make_unsigned_t<Signed>>(max_value);
    };
    if (fits(int8_t{})) return 1;
    if (fits(int16_t{})) return 2;
    if (fits(int32_t{})) return 4;
  }
  return sizeof(T);
}

// Checks the size in the narrowest encodings that have at least `min_width` bytes per element. It
// reads every element only if neither the stored size nor a sample decides. A `limit` of 0 is
// unknown, and passes.
absl::Status CheckSize(const RequestParts& request, size_t min_width, int64_t limit) {
  constexpr size_t kSampleStep = 4099;
  if (limit == 0 || CountStoredBytes(request) <= limit) return absl::OkStatus();
  for (const size_t step : {kSampleStep, size_t{1}}) {
    const int64_t bytes = CountBytes(request, [&](const auto& array) {
      return std::max(GetNarrowestWidth(array, step), min_width);
    });
    if (bytes > limit) {
      return absl::ResourceExhaustedError(
          absl::StrCat("the request has at least ", bytes, " bytes; the limit is ", limit));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RequestLimit::CheckRequest(const RequestParts& request, Channel& channel,
                                        const Deadline& deadline) {
  if (CountStoredBytes(request) <= kMaxUncheckedBytes ||
      (has_limits_ && CheckCachedLimits(request).ok())) {
    return absl::OkStatus();
  }
  // The limits have not been fetched, or the server may have restarted with higher ones.
  v1::DescribeResponse description;
  SP_RETURN_IF_ERROR(channel.Call(kDescribeMethod, v1::DescribeRequest(), description, deadline));
  const v1::Limits& limits = description.limits();
  max_request_bytes_ = limits.max_request_bytes();
  max_shared_bytes_ = limits.max_shared_bytes();
  has_limits_ = true;
  const absl::Status status = CheckCachedLimits(request);
  return status.ok() ? status : PrependContext(status, "too large for ", channel.address(), ": ");
}

absl::Status RequestLimit::CheckCachedLimits(const RequestParts& request) const {
  if (uses_shared_memory_ && CheckSize(request, sizeof(int32_t), max_shared_bytes_).ok()) {
    return absl::OkStatus();
  }
  return CheckSize(request, /*min_width=*/1, max_request_bytes_);
}

}  // namespace sparseprep
