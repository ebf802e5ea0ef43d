"""Many sub-problems of SVC, NuSVC or SVR in one compiled call, each through several stages.

One by one, problems of up to some thousand rows would spend their time in the interpreter, and so
on one core. Here each thread takes the next sub-problem and keeps it through all its stages: rising
values of C, each started from the last (DeCoste and Wagstaff, 2000, "Alpha seeding for support
vector machines"), or one C and then the folds of a cross-validation.

A round selects a working set, computes the kernel rows that it lacks, improves it by SMO and
updates the products Kβ from those rows, which are cached. All that a thread knows lies in its
`ThreadState`, so it can pause between any two rounds. `dual_qp` defines scores, m and M.
"""
