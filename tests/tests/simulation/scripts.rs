//! The short runs in which one step after another is struck.

use crate::plan::Step::*;
use crate::plan::{Ending, Shape, Size, Step};

pub fn of_sends() -> Vec<Step> {
    let round =
        |ending| [SendMuch, Deliver, Bury, Background, SendMuch, Send, Deliver, Restart(ending)];
    let last = [SendMuch, Deliver, RemoveLetter, Drain, Flush, Drain, Background, Send];
    [round(Ending::Kill), round(Ending::PowerCut), round(Ending::Close), last].concat()
}

/// Both of its replays find two generations, and the first finds an undecided transaction too.
pub fn of_transactions() -> Vec<Step> {
    let [small, rolling, huge] =
        [Size::Small, Size::Rolling, Size::Huge].map(|size| Shape { size, is_awaited: true });
    let [undecided, undecided_roll] = [small, rolling].map(|it| Shape { is_awaited: false, ..it });
    let before_kill =
        [Send, Forward(rolling), Retry, StallCheckpoint, Forward(small), Forward(undecided)];
    let before_cut = [Bury, Redrive, Transact(rolling), Transact(undecided_roll), Checkpoint, Send];
    [
        &before_kill[..],
        &[Restart(Ending::Kill), Send],
        &before_cut,
        &[StallCheckpoint, ForwardLetter(small), Restart(Ending::PowerCut)],
        &[Forward(huge), RemakeOutput, Forward(small), RemakeGroup, Forward(small)],
    ]
    .concat()
}

/// Thins the first and the third segment, around a hole. Then it thins the first again, and the
/// third joins the hole. No completion is synced before the rewrite that needs it.
pub fn of_thinning() -> Vec<Step> {
    let segments = [[1, 2, 0, 2, 3, 2], [2, 3, 2, 3, 2, 3], [2, 1, 3, 2, 3, 2], [2, 0, 3, 0, 0, 0]];
    let forward = Forward(Shape { size: Size::Small, is_awaited: true });
    let rewrites = [Overtake(2), Compact, Overtake(1), Compact];
    [&segments.map(|keys| Fill(Some(keys)))[..], &rewrites, &[forward, Deliver, Seek]].concat()
}

/// Truncates within a thinned segment, a sealed one and the last, and thins what that leaves.
pub fn of_truncation() -> Vec<Step> {
    let segments = [[0, 2, 3, 0, 3, 2], [0, 0, 0, 0, 2, 0], [2, 0, 3, 0, 0, 0]];
    let truncations = [2, 8, 16].map(|offset| Truncate(Some(offset)));
    let fills = segments.map(|keys| Fill(Some(keys)));
    [&fills[..], &[Overtake(1), Background], &truncations, &[Compact, Send, Deliver]].concat()
}
