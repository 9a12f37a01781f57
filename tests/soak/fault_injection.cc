#include "tests/soak/fault_injection.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <filesystem>
#include <thread>
#include <vector>

#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"
#include "service/client/channel.h"
#include "service/codec/plan_encoder.h"
#include "service/codec/request_encoder.h"
#include "service/common/file_descriptor.h"
#include "service/transport/byte_buffer.h"
#include "service/transport/metadata.h"

namespace sparseprep::soak {

bool StallCall(const std::string& address, const test::Request& request, StallPhase phase,
               std::chrono::seconds duration) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Otherwise gRPC would grow the flow-control window and receive the whole response.
  arguments.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  arguments.SetMaxReceiveMessageSize(-1);
  grpc::GenericStub stub(
      grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments));
  BufferPool pool;
  const Rope message =
      EncodeRequest({.plan = EncodePlan(request.plan), .batches = request.batches}, pool).value();

  const auto retry_deadline = std::chrono::system_clock::now() + duration;
  while (std::chrono::system_clock::now() < retry_deadline) {
    grpc::CompletionQueue completion_queue;
    void* tag = nullptr;
    bool ok = false;
    grpc::ClientContext context;
    context.AddMetadata(kRequestBytesKey, std::to_string(Size(message)));
    context.set_deadline(retry_deadline + 2 * duration);
    const auto call = stub.PrepareCall(&context, kProcessMethod, &completion_queue);
    call->StartCall(&ok);
    completion_queue.Next(&tag, &ok);
    if (phase == StallPhase::kReading) {
      call->WriteLast(ToByteBuffer(message), {}, &ok);
      completion_queue.Next(&tag, &ok);
    }
    grpc::Status status;
    call->Finish(&status, &ok);
    if (completion_queue.AsyncNext(&tag, &ok, std::chrono::system_clock::now() + duration) ==
        grpc::CompletionQueue::TIMEOUT) {
      // gRPC delivers the status only after the partially received response is read.
      grpc::ByteBuffer response;
      call->Read(&response, &ok);
      completion_queue.Next(&tag, &ok);
      completion_queue.Next(&tag, &ok);
    }
    if (status.error_message().contains("took too long")) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  return false;
}

bool DropConnection(int port, size_t connection_index) {
  std::vector<FileDescriptor> connections;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    // Duplicates the descriptor, because gRPC may close the original and reuse its number.
    FileDescriptor duplicate(fcntl(std::stoi(entry.path().filename()), F_DUPFD_CLOEXEC, 0));
    // gRPC uses IPv6 sockets for IPv4 too. The port has the same offset in both address types.
    sockaddr_in6 peer{};
    socklen_t size = sizeof(peer);
    if (getpeername(duplicate.get(), reinterpret_cast<sockaddr*>(&peer), &size) == 0 &&
        peer.sin6_family != AF_UNIX && ntohs(peer.sin6_port) == port) {
      connections.push_back(std::move(duplicate));
    }
  }
  return !connections.empty() &&
         shutdown(connections[connection_index % connections.size()].get(), SHUT_RDWR) == 0;
}

}  // namespace sparseprep::soak
