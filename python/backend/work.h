// The handle of an asynchronous call.
#ifndef PLAIT_BACKEND_WORK_H
#define PLAIT_BACKEND_WORK_H

#include "buffers.h"

#include <plait.h>
#include <torch/csrc/distributed/c10d/Work.hpp>

namespace plait {

class Work final : public c10d::Work {
public:
  // results are the tensors that the future will hold.
  Work(int rank, c10d::OpType type, Buffers buffers, at::TensorList results);
  ~Work() override;

  // Where the C call puts its handle, and where a receive puts its source.
  plait_work **handle();
  int *sender();

  bool isCompleted() override;
  bool isSuccess() const override;
  std::exception_ptr exception() const override;
  int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  bool wait(std::chrono::milliseconds timeout) override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

private:
  // What must last until the call ends, even if this handle is dropped before.
  struct Call;

  plait_status settle_on_completion();

  std::shared_ptr<Call> call_;
  std::atomic<bool> watched_ = false;
};

} // namespace plait

#endif
