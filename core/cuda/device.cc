#include "sparseprep/device.h"

#include <utility>

#include "core/base/status.h"
#include "core/cuda/self_check.h"
#include "core/cuda/stream_pool.h"

namespace sparseprep {

Device::Device(std::shared_ptr<cuda::Driver> driver)
    : stream_pool_(std::make_unique<cuda::StreamPool>(std::move(driver))) {}

Device::~Device() = default;

absl::StatusOr<std::shared_ptr<Device>> Device::Open(std::shared_ptr<cuda::Driver> driver) {
  std::shared_ptr<Device> device(new Device(std::move(driver)));
  const absl::Status status = cuda::RunSelfCheck(device);
  if (!status.ok()) return PrependContext(status, device->name(), " failed its self-check: ");
  return device;
}

std::string Device::name() const { return stream_pool_->driver()->name(); }

absl::Status Device::fault() const { return stream_pool_->fault(); }

std::shared_ptr<Pinner> Device::pinner() const { return stream_pool_->driver(); }

PinFailures Device::pin_failures() const { return stream_pool_->driver()->pin_failures(); }

}  // namespace sparseprep
