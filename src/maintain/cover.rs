//! Choosing the cheapest files that clear a number of deleted rows: a knapsack, over a stream.

use std::collections::VecDeque;

/// How many items on each side of the margin are searched. Those before are taken, as their rate
/// is better still, and those after are not.
const WINDOW: usize = 512;
/// How many sets are tried. The first is the greedy one.
const MAX_TRIES: usize = 200_000;

#[derive(Debug, Clone, Copy)]
pub(super) struct Item {
    pub gain: u64,
    pub cost: u64,
}

/// Takes items in falling order of gain over cost. It holds two windows of them.
#[derive(Debug)]
pub(super) struct Cover {
    /// The gain that is wanted of the window.
    need: u64,
    /// How many items were taken before the window.
    taken: usize,
    window: VecDeque<Item>,
    window_gain: u64,
}

impl Cover {
    pub(super) fn new(need: u64) -> Self {
        Self { need, taken: 0, window: VecDeque::new(), window_gain: 0 }
    }

    /// Offers an item, and says whether later ones could be of use.
    pub(super) fn push(&mut self, item: Item) -> bool {
        self.window.push_back(item);
        self.window_gain = self.window_gain.saturating_add(item.gain);
        if self.window_gain < self.need
            && self.window.len() > WINDOW
            && let Some(Item { gain, .. }) = self.window.pop_front()
        {
            (self.need, self.window_gain) = (self.need - gain, self.window_gain - gain);
            self.taken += 1;
        }
        self.window.len() < 2 * WINDOW
    }

    /// Says of each item in turn whether it is chosen. All are, if even they are not enough.
    pub(super) fn finish(mut self) -> impl Iterator<Item = bool> + Send {
        let items = &*self.window.make_contiguous();
        let mut search = Search {
            items,
            tries: 0,
            chosen: vec![],
            best: vec![true; items.len()],
            least: u128::MAX,
        };
        search.visit(self.need, 0);
        let chosen = std::iter::repeat_n(true, self.taken).chain(search.best);
        chosen.chain(std::iter::repeat(false))
    }
}

/// Branch and bound.
struct Search<'a> {
    items: &'a [Item],
    tries: usize,
    chosen: Vec<bool>,
    best: Vec<bool>,
    least: u128,
}

impl Search<'_> {
    fn visit(&mut self, need: u64, cost: u128) {
        self.tries += 1;
        let decided = self.chosen.len();
        if need == 0 && cost < self.least {
            (self.best, self.least) = (self.chosen.clone(), cost);
        }
        while let Some(&item) = self.items.get(self.chosen.len()) {
            // No later item clears a row for less than this one does.
            let bound = u128::from(need) * u128::from(item.cost) / u128::from(item.gain.max(1));
            if cost + bound >= self.least || self.tries > MAX_TRIES {
                break;
            }
            self.chosen.push(true);
            self.visit(need.saturating_sub(item.gain), cost + u128::from(item.cost));
            self.chosen.pop();
            self.chosen.push(false);
        }
        self.chosen.truncate(decided);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gain and the cost of the choice.
    fn choose(items: &mut [Item], need: u64) -> (u64, u64) {
        items.sort_by(|a, b| (b.gain * a.cost).cmp(&(a.gain * b.cost)));
        let mut cover = Cover::new(need);
        items.iter().all(|&item| cover.push(item));
        total(items, cover.finish())
    }

    fn total(items: &[Item], chosen: impl Iterator<Item = bool>) -> (u64, u64) {
        let chosen = items.iter().zip(chosen).filter(|(_, is_chosen)| *is_chosen);
        chosen.fold((0, 0), |(gain, cost), (item, _)| (gain + item.gain, cost + item.cost))
    }

    fn random_items(random: &mut fastrand::Rng, count: usize) -> Vec<Item> {
        (0..count).map(|_| Item { gain: random.u64(1..100), cost: random.u64(1..1000) }).collect()
    }

    #[test]
    fn few_items_get_the_cheapest_set() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in (0..300).map(|case| case % 11) {
            let (mut items, need) = (random_items(&mut random, count), random.u64(0..400));
            let sets = (0..1 << count).map(|set| total(&items, (0..).map(|at| set >> at & 1 == 1)));
            let least = sets.filter(|(gain, _)| *gain >= need).map(|(_, cost)| cost).min();
            let (gain, cost) = choose(&mut items, need);
            assert_eq!(cost, least.unwrap_or(items.iter().map(|item| item.cost).sum()));
            assert_eq!(gain >= need, least.is_some());
        }
    }

    #[test]
    fn many_items_get_enough_for_no_more_than_the_greedy_set() {
        let mut items = random_items(&mut fastrand::Rng::with_seed(2), 5000);
        for need in [1, 1000, 100_000, 200_000] {
            let (gain, cost) = choose(&mut items, need);
            let greedy = (0..).map(|n| total(&items, (0..n).map(|_| true))).find(|t| t.0 >= need);
            assert!(gain >= need && cost <= greedy.unwrap().1);
        }
    }
}
