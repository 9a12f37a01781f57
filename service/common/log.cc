#include "service/common/log.h"

#include "nlohmann/json.hpp"
#include "spdlog/sinks/stdout_sinks.h"
#include "spdlog/spdlog.h"

namespace sparseprep {
namespace {

// StartLogging sets this before any other thread starts.
LogFormat log_format = LogFormat::kText;

spdlog::logger& GetLogger() {
  static spdlog::logger logger("sparseprep", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return logger;
}

void WriteLog(spdlog::level::level_enum level, std::string_view message) {
  const std::string text =
      log_format == LogFormat::kJson ? ToJsonString(message) : std::string(message);
  GetLogger().log(level, spdlog::string_view_t(text));
}

}  // namespace

void StartLogging(const std::string& level, LogFormat format) {
  log_format = format;
  GetLogger().set_pattern(format == LogFormat::kJson
                              ? R"({"time": "%Y-%m-%dT%H:%M:%S.%eZ", "level": "%l", "message": %v})"
                              : "%Y-%m-%dT%H:%M:%S.%eZ %l %v",
                          spdlog::pattern_time_type::utc);
  GetLogger().set_level(spdlog::level::from_str(level));
}

bool IsDebugLogEnabled() { return GetLogger().should_log(spdlog::level::debug); }
void LogDebug(std::string_view message) { WriteLog(spdlog::level::debug, message); }
void LogInfo(std::string_view message) { WriteLog(spdlog::level::info, message); }
void LogWarning(std::string_view message) { WriteLog(spdlog::level::warn, message); }
void LogError(std::string_view message) { WriteLog(spdlog::level::err, message); }

std::string ToJsonString(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', /*ensure_ascii=*/false,
                                   nlohmann::json::error_handler_t::replace);
}

}  // namespace sparseprep
