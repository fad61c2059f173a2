package fsbridge

// Fresh, with [Write], [Create] and [Exclusive], spares a distant tree most of its round trips. The
// caller vouches that it has just seen the directories above the file, and that nobody else uses
// it. It writes no byte twice. What it does to the file may take effect, and fail, as late as Close.
const Fresh OpenFlags = 1 << 7
