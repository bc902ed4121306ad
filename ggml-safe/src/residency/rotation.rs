//! Predicts who runs next from who ran next the last time.

use super::table::{OwnerId, Table};

impl Table {
    /// Call before the first graph of each turn.
    pub fn record_succession(&mut self, user: OwnerId) {
        let previous =
            self.owners.iter().filter(|(_, owner)| owner.last_graph > 0).max_by_key(|(_, owner)| owner.last_graph);
        if let Some((&previous, _)) = previous {
            self[previous].repeats = previous == user;
            if previous != user {
                self[previous].next = Some(user);
            }
        }
    }

    /// Who probably runs after `user`. Without history, the most recent other.
    pub fn successor(&self, user: OwnerId) -> Option<OwnerId> {
        let learned = self[user].next.filter(|next| self.owners.contains_key(next));
        learned.or_else(|| self.users().filter(|&other| other != user).max_by_key(|&other| self[other].last_turn))
    }

    /// The others in the order in which they will probably run. Those missing have left the rotation.
    pub fn rotation_after(&self, user: OwnerId) -> Vec<OwnerId> {
        let mut order = Vec::new();
        let mut current = user;
        while let Some(next) = self.successor(current).filter(|next| *next != user && !order.contains(next)) {
            order.push(next);
            current = next;
        }
        order
    }
}
