//! Finds the callers in a sample's user stack.

use super::scene::Scene;
use crate::event::UserState;
use crate::index::Resolution;
use crate::units::{Address, Timestamp};

pub(super) struct Walk {
    /// Leaf first. A caller's address is inside its call instruction.
    pub addresses: Vec<Address>,
    /// It stopped before the outermost frame.
    pub cut: bool,
}

/// Follows the frame pointers for as long as they lead up the stack and into code.
pub(super) fn walk(user: &UserState, time: Timestamp, scene: &mut Scene<'_>) -> Walk {
    let mut addresses = vec![user.ip];
    if let Some(returns) = &user.walked {
        addresses.extend(returns.iter().map(|to| Address(to.0.wrapping_sub(1))));
        let cut = false;
        return Walk { addresses, cut };
    }
    let (mut frame, mut floor) = (user.bp, user.sp);
    for link in &user.chain {
        let call = Address(link.return_address.wrapping_sub(1));
        if frame < floor || scene.index.resolve(scene.process, call, time) == Resolution::Unmapped {
            return Walk {
                addresses,
                cut: false,
            };
        }
        addresses.push(call);
        (frame, floor) = (link.next, frame.saturating_add(16));
    }
    Walk {
        addresses,
        cut: user.chain.len() >= crate::event::MAX_CHAIN_LINKS,
    }
}
