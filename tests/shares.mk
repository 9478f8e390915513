# Which tests `make test-quick` and `make test` run. `make test-long` and `make test SLOW=ON` leave none out.
# Each word is a regular expression for the whole name of a ctest test.

# make test-quick runs only these, in the release build.
quick := base.* kernel.(values|sort|sets_agree) plan.(checker|selection) simulation.seeds cuda.streams \
         api.(values|messages|batches|groups|streams|mismatches|endings|arguments|settings|recovery|agreement) \
         api.(embeddings|embedding_rules|checkpoints|meshes|tracing|timeouts|random) api.hosts.random \
         diagnose.memory.waits faults.every_function_is_known

beyond_conformance := collectives values messages batches groups streams timeouts mismatches endings deaths agreement \
                      recovery growth growth_faults priority progress random strides matching wire_formats

# make test leaves these out. Each repeats, on another topology or with other settings, a program that it does run.
slow.release := api.tcp.(collectives|algorithms|values|batches|mismatches|priority) api.subslices.collectives \
                api.hosts.(collectives|batches|streams|waits|surroundings|descriptors|tuning) api.hosts_tcp.values \
                api.sockets.(deaths|priority) $(addprefix api.ofi.,$(beyond_conformance)) \
                cuda.pieces cuda.(direct|staged|one_queue).streams cuda.tcp.collectives

# The release build runs all of these programs. Under a sanitizer they take long, and quicker ones run the same code.
slow.sanitized := api.(collectives|algorithms|priority|surroundings|huge|healing) api.tcp.priority \
                  api.hosts.(values|batches|mismatches|deaths) api.sockets.random cuda.(direct.)?collectives \
                  api.(ofi.)?conformance api.fabric bootstrap.allgather
slow.address := $(slow.sanitized) plan.(algorithms|scale) agreement tune.search cuda.driver
slow.thread := $(slow.sanitized) api.(wire_formats|values|arguments|settings|tuning|meshes) kernel.* cuda.pieces

# The same for pytest: a second build of the whole library, a second way into torchft, a benchmark that imports PyTorch,
# PyTorch beside plait.init() under four more launchers, fine-tuning on a second topology, and most of JAX.
slow.python := tests/bench/test_wire_format_suites.py::test_a_format_is_timed_beside_gloo_and_checked_within_its_error \
               tests/python/test_python_programs.py::test_pytorchs_backend_under_other_launchers \
               tests/network/test_training.py::test_two_hosts_follow_one_process \
               tests/jax/test_jax.py::TestLong \
               tests/install/test_install.py::test_clang_builds \
               tests/torch/test_torchft.py::test_a_replica_is_killed_and_comes_back_while_the_others_train_on[replace_gloo]
