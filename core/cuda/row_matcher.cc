// A MatchJob first matches the physical rows, each once however many samples use it. Unless every
// group is one key with one row per sample, a second MatchJob then matches the samples by the rows
// that they use.
#include "core/cuda/row_matcher.h"

#include <algorithm>
#include <utility>

#include "core/cuda/hash_seed.h"
#include "core/cuda/session.h"
#include "core/cuda/upload_rows.h"

namespace sparseprep::cuda {
namespace {

using Groups = std::span<const std::vector<int32_t>>;

MatchJob MakeMatchJob(const ChunkList& rows, bool weighted, int32_t* collided, Session& session) {
  return {.rows = rows,
          .weighted = weighted,
          .seed = GetHashSeed(),
          .first_equal = session.Allocate<int32_t>(rows.row_count),
          .collided = collided};
}

TupleJob MakeTupleJob(const RowMap& map, Groups groups, const MatchJob& matched, Session& session) {
  const auto sample_count = static_cast<int32_t>(map.sample_count);
  int32_t* tuples = session.Allocate<int32_t>(map.keys.size() * sample_count);
  const Source source{.ids = tuples};
  const Source* device_source = session.Stage(&source);

  RowUploader uploader(session, /*with_weights=*/false);
  std::vector<GroupMember> members;
  int32_t first_row = 0;
  for (const std::vector<int32_t>& group : groups) {
    for (const int32_t key : group) {
      RowChunk chunk = map.rows[key].chunks.front();
      chunk.expanded = !chunk.has_row_per_sample();
      members.push_back({.chunk = StageInverseIndices(chunk, session), .first_row = first_row});
      first_row += chunk.physical_row_count;
    }
    const auto member_count = static_cast<int32_t>(group.size());
    uploader.AddDeviceChunk({.source = device_source,
                             .logical_id_count = int64_t{member_count} * sample_count,
                             .first_id = uploader.id_count(),
                             .physical_row_count = sample_count,
                             .uniform_length = member_count,
                             .packed = true},
                            group.front());
  }
  return {.rows = uploader.Finish(),
          .sample_count = sample_count,
          .members = session.Stage(members),
          .first_equal = matched.first_equal,
          .tuples = tuples};
}

bool HasNoForwardReferences(std::span<const int32_t> first_equal, uint32_t sample_count) {
  uint32_t forward_count = 0;
  for (; !first_equal.empty(); first_equal = first_equal.subspan(sample_count)) {
    for (uint32_t i = 0; i < sample_count; ++i) {
      forward_count += static_cast<uint32_t>(first_equal[i]) > i;
    }
  }
  return forward_count == 0;
}

}  // namespace

Array<int32_t> MatchSamples(const RowMap& map, Groups groups, Session& session) {
  if (map.sample_count == 0 || groups.empty()) return {};
  RowUploader uploader(session, map.weighted);
  bool samples_are_rows = groups.size() == map.keys.size();
  for (const std::vector<int32_t>& group : groups) {
    for (const int32_t key : group) {
      const RowChunk chunk = CopyUnexpandedChunks(map.rows[key].chunks).front();
      samples_are_rows &= chunk.has_row_per_sample();
      uploader.AddHostChunk(chunk, key);
    }
  }
  int32_t* device_collided = session.Allocate<int32_t>(2);
  std::vector<Job> jobs = {MakeMatchJob(uploader.Finish(), map.weighted, device_collided, session)};
  if (!samples_are_rows) {
    const TupleJob tuples = MakeTupleJob(map, groups, std::get<MatchJob>(jobs.back()), session);
    jobs.emplace_back(tuples);
    jobs.emplace_back(MakeMatchJob(tuples.rows, /*weighted=*/false, device_collided + 1, session));
  }

  Buffer<int32_t> first_equal(session.allocator(), groups.size() * map.sample_count);
  std::vector<int32_t> collided(samples_are_rows ? 1 : 2);
  session.Download(std::get<MatchJob>(jobs.back()).first_equal, std::ssize(first_equal),
                   first_equal.data());
  session.Download(device_collided, std::ssize(collided), collided.data());
  for (const Job& job : jobs) session.Launch(job);
  session.Finish();
  if (std::ranges::count(collided, 0) != std::ssize(collided)) {
    throw DeviceError(DeviceError::Kind::kCollision, "different rows had the same fingerprint");
  }
  CheckDeviceOutput(HasNoForwardReferences(first_equal.span(), map.sample_count));
  return std::move(first_equal).Finish();
}

}  // namespace sparseprep::cuda
