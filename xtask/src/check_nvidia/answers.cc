// Prints what NCCL answers with no GPU. It is linked with the real library, and run on both.

#include <nccl.h>

#include <cstdio>

#define SHOW(call) printf("%s gives %d\n", #call, int(call))

int main() {
    int number = 0;
    ncclResult_t state;
    ncclUniqueId id = {};
    ncclComm_t comm = nullptr;
    SHOW(ncclGetVersion(&number));
    SHOW(number == NCCL_VERSION_CODE);
    SHOW(ncclGetVersion(nullptr));
    SHOW(ncclGetErrorString(ncclResult_t(1000)) != nullptr);
    SHOW(ncclGetLastError(nullptr) != nullptr);
    SHOW(ncclGroupEnd());
    SHOW(ncclGroupStart());
    SHOW(ncclGroupStart());
    SHOW(ncclGroupEnd());
    SHOW(ncclGroupEnd());
    SHOW(ncclCommCount(comm, &number));
    SHOW(ncclCommUserRank(comm, &number));
    SHOW(ncclCommCuDevice(comm, &number));
    SHOW(ncclCommGetAsyncError(comm, &state));
    SHOW(ncclCommFinalize(comm));
    SHOW(ncclCommDestroy(comm));
    SHOW(ncclCommAbort(comm));
    SHOW(ncclAllReduce(&id, &id, 1, ncclInt8, ncclSum, comm, nullptr));
    SHOW(ncclSend(&id, 1, ncclInt8, 0, comm, nullptr));
    SHOW(ncclGroupStart());
    SHOW(ncclRecv(&id, 1, ncclInt8, 0, comm, nullptr));
    SHOW(ncclGroupEnd());
    SHOW(ncclGetUniqueId(nullptr));
    SHOW(ncclGetUniqueId(&id));
}
