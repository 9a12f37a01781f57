// Flag definitions and validators that the commands share.
#pragma once

#include <chrono>
#include <limits>

#include "CLI/CLI.hpp"
#include "service/cli/commands.h"

namespace sparseprep {

inline constexpr int kMaxInt = std::numeric_limits<int>::max();

// Makes SPARSEPREP_SOME_FLAG the default of each --some-flag that `command` has so far.
void AddEnvironmentVariables(CLI::App& command);

// Unlike CLI::Range, the validator rejects NaN.
CLI::Validator MakeRangeValidator(double min_value, double max_value);

void AddDurationOption(CLI::App& command, const char* name, std::chrono::duration<double>& duration,
                       const char* description);

CLI::App* AddServeCommand(CLI::App& app, ServeCommand& command);

}  // namespace sparseprep
