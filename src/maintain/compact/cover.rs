//! Choosing cheap files that clear a number of deleted rows: the greedy answer to a knapsack.

#[derive(Debug, Clone, Copy)]
pub(super) struct Item {
    pub gain: u64,
    pub cost: u64,
}

/// Chooses among items that come in falling order of gain over cost.
///
/// It takes each item that is too small to finish the job. One that could finish it is only a
/// candidate for the last place, since a later and smaller one may do so for less. The choice
/// costs at most twice the least possible.
#[derive(Debug)]
pub(super) struct Cover {
    wanted: u64,
    /// What the small items so far leave of that, and what they cost.
    lacking: u64,
    cost: u128,
    offered: usize,
    /// The whole cost of the cheapest choice so far, and the position of its last item.
    best: Option<(u128, usize)>,
}

impl Cover {
    pub(crate) fn new(wanted: u64) -> Self {
        Self { wanted, lacking: wanted, cost: 0, offered: 0, best: None }
    }

    pub(super) fn offer(&mut self, item: Item) {
        let cost = self.cost + u128::from(item.cost);
        if item.gain < self.lacking {
            (self.lacking, self.cost) = (self.lacking - item.gain, cost);
        } else if self.best.is_none_or(|(least, _)| cost < least) {
            self.best = Some((cost, self.offered));
        }
        self.offered += 1;
    }

    /// Returns a function that is to be given the same items again, and says of each whether it is
    /// chosen. All are, if even they are not enough.
    pub(crate) fn finish(self) -> impl FnMut(Item) -> bool + Send {
        let (mut lacking, mut position) = (self.wanted, 0);
        move |item| {
            let is_last = self.best.is_some_and(|(_, last)| last == position);
            let is_chosen = lacking > 0 && item.gain > 0 && (item.gain < lacking || is_last);
            lacking = lacking.saturating_sub(if is_chosen { item.gain } else { 0 });
            position += 1;
            is_chosen
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gain and the cost of some items.
    fn total(items: impl Iterator<Item = Item>) -> (u64, u64) {
        items.fold((0, 0), |(gain, cost), item| (gain + item.gain, cost + item.cost))
    }

    #[test]
    fn the_choice_is_enough_and_costs_at_most_twice_the_least() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (0..300).map(|case| case % 11) {
            let item = |_| Item { gain: random.u64(1..100), cost: random.u64(1..1000) };
            let (mut items, wanted) = (Vec::from_iter((0..count).map(item)), random.u64(0..400));
            items.sort_by(|a, b| (b.gain * a.cost).cmp(&(a.gain * b.cost)));
            let subset =
                |set: usize| total((0..count).filter(|at| set >> at & 1 == 1).map(|at| items[at]));
            let enough = (0..1 << count).map(subset).filter(|(gain, _)| *gain >= wanted);

            let mut cover = Cover::new(wanted);
            items.iter().for_each(|&item| cover.offer(item));
            let mut is_chosen = cover.finish();
            let (gain, cost) = total(items.iter().copied().filter(|&item| is_chosen(item)));
            match enough.map(|(_, cost)| cost).min() {
                Some(least) => assert!(gain >= wanted && cost <= 2 * least),
                None => assert_eq!((gain, cost), total(items.iter().copied())),
            }
        }
    }
}
