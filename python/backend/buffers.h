// Lends tensors to plait as plain memory.
#ifndef PLAIT_BACKEND_BUFFERS_H
#define PLAIT_BACKEND_BUFFERS_H

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace plait {

enum class Access { read, write, update };

// One block for each rank, as the uneven calls take them.
struct Blocks {
  void *base = nullptr;
  c10::SmallVector<size_t, 8> counts;
  c10::SmallVector<size_t, 8> offsets;
};

// Keeps the tensors of one call alive. Contiguous ones are lent as they are, and others through a contiguous copy.
class Buffers {
public:
  void *lend(const at::Tensor &tensor, Access access);

  // Lends a copy even of a contiguous tensor.
  void *lend_copy(const at::Tensor &tensor, Access access);

  // The tensors stay where they are: their offsets count from the lowest of their addresses.
  Blocks lend_each(at::TensorList tensors, Access access);

  // Brings the results from the copies into their tensors, on any thread.
  void write_back() const;

private:
  struct Copy {
    at::Tensor tensor;
    at::Tensor contiguous;
  };

  c10::SmallVector<at::Tensor, 2> held_;
  std::vector<Copy> written_copies_;
};

} // namespace plait

#endif
