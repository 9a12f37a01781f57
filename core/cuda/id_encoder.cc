#include "core/cuda/id_encoder.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "core/cuda/hash_seed.h"
#include "core/cuda/session.h"
#include "core/cuda/upload_rows.h"
#include "core/simd/copy.h"

namespace sparseprep::cuda {
namespace {

// Each group becomes a chunk of one row.
EncodeJob StageEncodeJob(const IdGroups& input, Session& session) {
  RowUploader uploader(session, /*with_weights=*/false);
  for (const IdGroup& group : input.groups) {
    const Source source{.ids = session.UploadTemporaryColumn(group.ids, group.id_count)};
    uploader.AddDeviceChunk({.source = session.Stage(&source),
                             .logical_id_count = group.id_count,
                             .physical_row_count = 1,
                             .uniform_length = group.id_count,
                             .packed = true},
                            /*key=*/0);
  }
  return {.rows = uploader.Finish(),
          .seed = GetHashSeed(),
          .codes = session.Allocate<int32_t>(input.extent.id_count),
          .first_indices = session.Allocate<int32_t>(input.extent.id_count),
          .distinct_ends = session.Allocate<int32_t>(std::ssize(input.groups))};
}

bool IsValidEncoding(const GroupEncoding& encoding, int32_t id_count) {
  const std::span<const int32_t> indices = encoding.first_indices;
  return AreAllBelow(encoding.codes, id_count, std::ssize(indices)) &&
         AreAllBelow(indices.data(), std::ssize(indices), id_count) &&
         std::ranges::adjacent_find(indices, std::greater_equal()) == indices.end();
}

}  // namespace

EncodedIdGroups EncodeIdGroups(const IdGroups& input, Session& session) {
  const int64_t id_count = input.extent.id_count;
  EncodedIdGroups encoded{.codes = Buffer<int32_t>(session.allocator(), id_count)};
  if (id_count == 0) {
    encoded.groups.resize(input.groups.size());
    return encoded;
  }
  const Buffer<int32_t> ends(session.allocator(), input.groups.size());
  const EncodeJob job = StageEncodeJob(input, session);
  session.Download(job.distinct_ends, std::ssize(ends), ends.data());
  session.Download(job.codes, id_count, encoded.codes.data());
  session.Launch(job);
  session.Finish();
  CheckDeviceOutput(ends[0] >= 0 && std::ranges::is_sorted(ends.span()) &&
                    ends.span().back() <= id_count);
  encoded.first_indices = Buffer<int32_t>(session.allocator(), ends.span().back());
  session.Download(job.first_indices, ends.span().back(), encoded.first_indices.data());
  session.Finish();

  const int32_t* codes = encoded.codes.data();
  const int32_t* first_indices = encoded.first_indices.data();
  for (size_t i = 0; i < ends.size(); ++i) {
    encoded.groups.push_back(
        {.codes = codes,
         .first_indices = {first_indices + (i > 0 ? ends[i - 1] : 0), first_indices + ends[i]}});
    CheckDeviceOutput(IsValidEncoding(encoded.groups.back(), input.groups[i].id_count));
    codes += input.groups[i].id_count;
  }
  return encoded;
}

}  // namespace sparseprep::cuda
