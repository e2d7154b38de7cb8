#ifndef RANKSCOPE_DETAIL_NCCL_PLUGIN_H_
#define RANKSCOPE_DETAIL_NCCL_PLUGIN_H_

/* What the NCCL plugin exports for the layers above NCCL: nccl::Comm, and the capture of PyTorch.
 * They know more about a communicator than NCCL tells, and leave its calls to the plugin. */

#include <stdint.h>

#include "rankscope/export.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Keeps the names of a communicator, and gives a number for them, or 0. `members` and `device`
 * may be null. It locks and allocates. */
RANKSCOPE_API uint32_t rankscope_nccl_describe(const char* label, int32_t rank, int32_t size,
                                               const int32_t* members, const char* device);

/** This thread's next NCCL call is on the communicator with these names. 0 takes that back. */
RANKSCOPE_API void rankscope_nccl_announce(uint32_t names);

/** The communicator with these names is about to be aborted. */
RANKSCOPE_API void rankscope_nccl_aborting(uint32_t names);

/** 1 if NCCL has given the plugin communicators, and it records all of them, else 0. */
RANKSCOPE_API int rankscope_nccl_attached(void);

/** Calls take their step from `*step` while that is not negative. It must stay for ever. */
RANKSCOPE_API void rankscope_nccl_follow_step(const int64_t* step);

/** Closes the plugin's session, for a process that may end without `exit`. */
RANKSCOPE_API void rankscope_nccl_leave(void);

#ifdef __cplusplus
}
#endif

#endif /* RANKSCOPE_DETAIL_NCCL_PLUGIN_H_ */
