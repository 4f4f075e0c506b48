//! Partitions that wait in line. Each is in at most one, and can leave it from anywhere at once.

use super::QueueId;

/// The ends of one line.
#[derive(Clone, Copy, Default)]
pub(super) struct Line {
    first: Option<QueueId>,
    last: Option<QueueId>,
}

/// Each partition's neighbours, by [`QueueId`].
#[derive(Default)]
pub(super) struct Lines(Vec<Neighbours>);

#[derive(Clone, Copy, Default)]
struct Neighbours {
    ahead: Option<QueueId>,
    behind: Option<QueueId>,
}

impl Line {
    pub(super) fn is_empty(&self) -> bool {
        self.first.is_none()
    }
}

impl Lines {
    pub(super) fn join(&mut self, line: &mut Line, id: QueueId) {
        if id >= self.0.len() {
            self.0.resize(id + 1, Neighbours::default());
        }
        self.0[id] = Neighbours { ahead: line.last, behind: None };
        match line.last.replace(id) {
            Some(ahead) => self.0[ahead].behind = Some(id),
            None => line.first = Some(id),
        }
    }

    /// `id` must be in `line`.
    pub(super) fn leave(&mut self, line: &mut Line, id: QueueId) {
        let Neighbours { ahead, behind } = self.0[id];
        match ahead {
            Some(ahead) => self.0[ahead].behind = behind,
            None => line.first = behind,
        }
        match behind {
            Some(behind) => self.0[behind].ahead = ahead,
            None => line.last = ahead,
        }
    }

    pub(super) fn iter(&self, line: Line) -> impl Iterator<Item = QueueId> {
        std::iter::successors(line.first, |&id| self.0[id].behind)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_order_whoever_leaves() {
        let (mut lines, mut ours) = (Lines::default(), [Line::default(); 2]);
        let (mut theirs, mut rng) = ([vec![], vec![]], fastrand::Rng::with_seed(1));
        for _ in 0..1000 {
            let id = rng.usize(..6);
            match theirs.iter().position(|line| line.contains(&id)) {
                Some(at) => {
                    lines.leave(&mut ours[at], id);
                    theirs[at].retain(|&other| other != id);
                }
                None => {
                    let at = rng.usize(..2);
                    lines.join(&mut ours[at], id);
                    theirs[at].push(id);
                }
            }
            assert_eq!(ours.map(|line| Vec::from_iter(lines.iter(line))), theirs);
        }
    }
}
