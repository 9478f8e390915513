// The handle of an asynchronous call. Whichever thread first sees the call's end settles its future, so a plain wait()
// involves no other thread.
#include "work.h"

#include "errors.h"
#include "process.h"
#include "types.h"

namespace plait {

struct Work::Call {
  Call(Buffers lent, at::TensorList outputs) : buffers(std::move(lent)), results(outputs.vec()) {}

  ~Call() {
    if (process.is_current())
      plait_work_release(handle);
  }

  // Takes what plait has just said on this thread. Returns whether the call has ended; if so, the future is complete.
  bool settle(plait_status status) {
    if (status == PLAIT_PENDING)
      return false;
    if (claimed.exchange(true))
      future->wait();
    else if (const std::exception_ptr error = status == PLAIT_OK ? write_back() : exception_for(status))
      future->setError(error);
    else
      future->markCompleted(c10::IValue(results));
    return true;
  }

  bool poll() { return future->completed() || settle(plait_work_test(handle)); }

  std::exception_ptr write_back() const try {
    buffers.write_back();
    return nullptr;
  } catch (...) {
    return std::current_exception();
  }

  const Process &process = Process::current();
  Buffers buffers;
  std::vector<at::Tensor> results;
  c10::intrusive_ptr<c10::ivalue::Future> future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  plait_work *handle = nullptr;
  int sender = PLAIT_ANY_SOURCE;
  std::atomic<bool> claimed = false;
};

Work::Work(int rank, c10d::OpType type, Buffers buffers, at::TensorList results)
    : c10d::Work(rank, type), call_(std::make_shared<Call>(std::move(buffers), results)) {}

Work::~Work() {
  // With no memory for a callback, only waiting keeps the tensors alive.
  if (call_->handle && call_->process.is_current() && settle_on_completion() != PLAIT_OK)
    call_->settle(plait_work_wait_for(call_->handle, INFINITY));
}

plait_work **Work::handle() { return &call_->handle; }

int *Work::sender() { return &call_->sender; }

plait_status Work::settle_on_completion() {
  if (watched_.exchange(true) || call_->poll())
    return PLAIT_OK;
  const plait_status status =
      Process::current().on_completion(call_->handle, [call = call_](plait_status end) { call->settle(end); });
  watched_ = status == PLAIT_OK;
  return status;
}

bool Work::isCompleted() { return call_->poll(); }

bool Work::isSuccess() const { return !exception(); }

std::exception_ptr Work::exception() const { return call_->poll() ? call_->future->exception_ptr() : nullptr; }

int Work::sourceRank() const {
  TORCH_CHECK(call_->poll() && call_->sender != PLAIT_ANY_SOURCE,
              "plait: only a receive that has succeeded has a source rank");
  return call_->sender;
}

std::vector<at::Tensor> Work::result() {
  TORCH_CHECK(call_->poll(), "plait: the call has not ended; wait() for it before asking for its result");
  call_->future->waitAndThrow();
  return call_->results;
}

bool Work::wait(std::chrono::milliseconds timeout) {
  const plait_status status = plait_work_wait_for(call_->handle, to_seconds(timeout));
  after_wait();
  TORCH_CHECK_WITH(DistBackendError, call_->settle(status), "plait: the wait for ", c10d::opTypeToString(opType_),
                   " timed out after ", timeout.count(), " ms; the call goes on and can be waited for again");
  call_->future->waitAndThrow();
  return true;
}

c10::intrusive_ptr<c10::ivalue::Future> Work::getFuture() {
  if (const plait_status status = settle_on_completion(); status != PLAIT_OK)
    std::rethrow_exception(exception_for(status));
  return call_->future;
}

} // namespace plait
