// A plait group as a c10d::Backend.
#ifndef PLAIT_BACKEND_BACKEND_H
#define PLAIT_BACKEND_BACKEND_H

#include "buffers.h"
#include "process.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

namespace plait {

// A synchronous call returns no Work, as NCCL's do. Where PyTorch has renamed a call, the old name is the one that
// every supported release reaches.
class Backend final : public c10d::Backend {
public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;

  // world is the default group's backend if this is a subgroup and that is plait's too, and otherwise null.
  Backend(const c10d::DistributedBackendOptions &options, const Backend *world);
  ~Backend() override;

  const std::string getBackendName() const override;
  c10::intrusive_ptr<Options> getBackendOptions() override;
  uint64_t getSequenceNumberForGroup() override;
  c10d::ErrorType getError() override;
  void setTimeout(std::chrono::milliseconds timeout) override;
  void abort() override;
  void shutdown() override;

  WorkPtr allreduce(Tensors &tensors, const c10d::AllreduceOptions &options) override;
  WorkPtr allreduce_sparse(Tensors &tensors, const c10d::AllreduceOptions &options) override;
  WorkPtr allreduce_coalesced(Tensors &tensors, const c10d::AllreduceCoalescedOptions &options) override;
  WorkPtr reduce(Tensors &tensors, const c10d::ReduceOptions &options) override;
  WorkPtr reduce_scatter(Tensors &outputs, TensorLists &inputs, const c10d::ReduceScatterOptions &options) override;
  WorkPtr _reduce_scatter_base(at::Tensor &output, at::Tensor &input,
                               const c10d::ReduceScatterOptions &options) override;
  WorkPtr reduce_scatter_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::ReduceScatterOptions &options) override;

  WorkPtr broadcast(Tensors &tensors, const c10d::BroadcastOptions &options) override;
  WorkPtr allgather(TensorLists &outputs, Tensors &inputs, const c10d::AllgatherOptions &options) override;
  WorkPtr allgather_coalesced(TensorLists &outputs, Tensors &inputs, const c10d::AllgatherOptions &options) override;
  WorkPtr _allgather_base(at::Tensor &output, at::Tensor &input, const c10d::AllgatherOptions &options) override;
  WorkPtr allgather_into_tensor_coalesced(Tensors &outputs, Tensors &inputs,
                                          const c10d::AllgatherOptions &options) override;
  WorkPtr gather(TensorLists &outputs, Tensors &inputs, const c10d::GatherOptions &options) override;
  // Overrides in the releases that have this call.
  WorkPtr gather_into_tensor(at::Tensor &output, at::Tensor &input, const c10d::GatherOptions &options);
  WorkPtr scatter(Tensors &outputs, TensorLists &inputs, const c10d::ScatterOptions &options) override;
  WorkPtr alltoall(Tensors &outputs, Tensors &inputs, const c10d::AllToAllOptions &options) override;
  WorkPtr alltoall_base(at::Tensor &output, at::Tensor &input, std::vector<int64_t> &output_splits,
                        std::vector<int64_t> &input_splits, const c10d::AllToAllOptions &options) override;

  WorkPtr barrier(const c10d::BarrierOptions &options) override;
  void monitoredBarrier(const c10d::BarrierOptions &options, bool wait_all_ranks) override;

  WorkPtr send(Tensors &tensors, int destination, int tag) override;
  WorkPtr recv(Tensors &tensors, int source, int tag) override;
  WorkPtr recvAnysource(Tensors &tensors, int tag) override;

private:
  // Throws if the group has been destroyed.
  std::shared_ptr<plait_group> live_group() const;

  // Runs call(group, work), which makes the C call on memory that buffers has lent.
  template <class CallOptions, class Call>
  WorkPtr run(c10d::OpType type, const CallOptions &options, Buffers &buffers, at::TensorList results, Call call);

  WorkPtr receive(c10d::OpType type, Tensors &tensors, int source, int tag);

  Process &process_ = Process::current();
  c10::intrusive_ptr<Options> options_;
  std::weak_ptr<plait_group> group_;
  std::atomic<uint64_t> collectives_ = 0;
};

} // namespace plait

#endif
