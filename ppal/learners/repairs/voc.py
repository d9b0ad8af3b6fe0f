"""mmdet's VOC evaluation starts a pool of processes. They import mmdet without the ops and die, so it waits for ever.

Threads share this process's repairs, and do not run the user's script again.
"""

from multiprocessing.pool import ThreadPool

from mmdet.evaluation.functional import mean_ap

mean_ap.Pool = ThreadPool
