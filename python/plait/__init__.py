"""plait as a backend of torch.distributed. It needs no import: call ``init_process_group("plait")``."""
