//! Which of a task's data its kernels may read before the kernel ahead of them has ended.
//!
//! A kernel that calls `grid_dependency_wait` overlaps the kernels before it on its stream, or in its
//! graph. It may start early only if all that it touches before that call is *settled*: the task only
//! reads it, and none of those kernels writes it. The runtime makes that check at the launch, and the
//! launch then carries the answer to whatever queues it:
//!
//! | the kernel is | it starts early through |
//! |---|---|
//! | Launched by itself | An attribute of the launch |
//! | In a batch | A cached graph whose edges are all programmatic (`window.rs`) |
//! | In a recording | A programmatic edge, if it follows just one kernel (`recording.rs`) |

use super::ids::WorkId;
use super::{DataUse, Engine, PreparedTask};

impl Engine {
    /// Adds the memory of a new use to the task's settled ranges, if it belongs there.
    #[inline]
    pub(super) fn note_if_settled(&self, task: &mut PreparedTask, using: DataUse) {
        if task.is_typed && !using.mode.writes && self.is_settled(using) {
            let datum = &self.data[using.datum];
            let start = datum.address(using.instance);
            task.settled.push(start..start + datum.bytes as u64);
        }
    }

    #[inline]
    fn is_settled(&self, using: DataUse) -> bool {
        // A recording's graph begins after all the work that it depends on.
        if let Some(recorder) = &self.recorder {
            return !recorder.has_written(using.datum);
        }
        let datum = &self.data[using.datum];
        // A task follows the work of other streams by an event, which no kernel passes.
        let is_out_of_the_way = |id: WorkId| !self.may_be_running_task(id);
        datum
            .instances()
            .get(using.instance)
            .is_some_and(|instance| {
                instance.is_valid
                    && is_out_of_the_way(instance.ready)
                    && is_out_of_the_way(datum.last_writer())
            })
    }

    /// Whether the work is on a stream for tasks, and is not known to have finished.
    #[inline]
    pub(super) fn may_be_running_task(&self, id: WorkId) -> bool {
        id.slot.is_for_tasks() && !self.streams.is_known_finished(id)
    }
}
