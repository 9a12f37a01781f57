#include "tests/soak/server_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <stdexcept>
#include <utility>

#include "absl/strings/str_split.h"
#include "tests/service/scrape.h"

namespace sparseprep::soak {

ServerProcess::ServerProcess(const std::string& listen_address,
                             const std::vector<std::string>& flags) {
  std::vector<std::string> command = {SPARSEPREP_BIN,
                                      "serve",
                                      "--listen=" + listen_address,
                                      "--metrics=127.0.0.1:0",
                                      "--log-level=error",
                                      "--stop-on-stdin-close"};
  command.append_range(flags);
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = command[i].data();

  std::array<int, 2> stdin_pipe{};
  std::array<int, 2> stdout_pipe{};
  if (pipe2(stdin_pipe.data(), O_CLOEXEC) != 0 || pipe2(stdout_pipe.data(), O_CLOEXEC) != 0) {
    throw std::runtime_error("cannot create a pipe");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, stdin_pipe[0], STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, stdout_pipe[1], STDOUT_FILENO);
  posix_spawn(&pid_, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(stdin_pipe[0]);
  close(stdout_pipe[1]);
  stdin_fd_ = stdin_pipe[1];

  std::string ready_line;
  for (char character = 0; read(stdout_pipe[0], &character, 1) == 1 && character != '\n';)
    ready_line += character;
  close(stdout_pipe[0]);
  // The line is {"listen": "ADDRESS", "metrics": "ADDRESS"}
  const std::vector<std::string> fields = absl::StrSplit(ready_line, '"');
  if (fields.size() != 9) throw std::runtime_error("the server did not start");
  address_ = fields[3];
  metrics_address_ = fields[7];
}

double ServerProcess::ReadMetric(const std::string& series) const {
  return test::ScrapeMetric(metrics_address_, series).value();
}

ServerProcess::~ServerProcess() {
  Stop();
  close(stdin_fd_);
}

void ServerProcess::Suspend() const {
  kill(pid_, SIGSTOP);
  waitpid(pid_, nullptr, WUNTRACED);
}

void ServerProcess::Resume() const { kill(pid_, SIGCONT); }

bool ServerProcess::Stop() {
  const pid_t pid = std::exchange(pid_, 0);
  int status = 0;
  return pid > 0 && kill(pid, SIGTERM) == 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

int64_t ServerProcess::ReadProcStatusBytes(const std::string& field) const {
  std::ifstream status("/proc/" + std::to_string(pid_) + "/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(field)) return std::stoll(line.substr(field.size())) << 10;
  }
  throw std::runtime_error("the server at " + address() + " has exited");
}

}  // namespace sparseprep::soak
