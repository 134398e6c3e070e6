//! A set of integers that lie close together, such as the keys of a dimension table.

use datafusion::arrow::array::{Array, AsArray, Int64Array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{cast, max, min};
use datafusion::arrow::datatypes::DataType;

use crate::engine::memory::{Budget, Reservation, Share};

/// A set of this many words is cheap to clear, however few its members.
const SMALL_WORDS: usize = 1 << 17;

/// A bitmap of the integers from the least member to the greatest.
#[derive(Debug)]
pub(super) struct IntegerSet {
    least: i64,
    /// The last word is empty, and stands for every integer outside the others.
    words: Vec<u64>,
    /// For each word, the number of members before it.
    ranks: Vec<u32>,
    len: usize,
    _memory: Reservation,
}

/// The values of an array of integers, dates or timestamps.
pub(super) fn as_integers(values: &dyn Array) -> Option<Int64Array> {
    use DataType::{Date32, Int8, Int16, Int32, Int64, Timestamp};
    let is_integer =
        matches!(values.data_type(), Int8 | Int16 | Int32 | Int64 | Date32 | Timestamp(..));
    Some(is_integer.then(|| cast(values, &Int64).ok())??.as_primitive().clone())
}

impl IntegerSet {
    /// The set of the values that are not null, unless they are too far apart.
    pub(super) fn of(values: &Int64Array, budget: &Budget) -> Option<Self> {
        let least = min(values)?;
        let count = usize::try_from(max(values)?.abs_diff(least) / 64 + 2).ok()?;
        let memory = budget.reserve("Weir join keys", budget.share(Share::JoinKeySet));
        let word_bytes = size_of::<u64>() + size_of::<u32>();
        if count > values.len().max(SMALL_WORDS) || !memory.try_grow(count * word_bytes) {
            return None;
        }
        let mut words = vec![0u64; count];
        for offset in values.iter().flatten().map(|value| value.abs_diff(least)) {
            words[(offset / 64) as usize] |= 1 << (offset % 64);
        }
        let mut len = 0;
        let rank = |word: &u64| {
            let before = len;
            len += word.count_ones();
            before
        };
        let ranks = words.iter().map(rank).collect();
        Some(Self { least, words, ranks, len: len as usize, _memory: memory })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The index of a value's word, and its bit there.
    fn locate(&self, value: i64) -> (usize, u64) {
        let offset = value.wrapping_sub(self.least) as u64;
        ((offset / 64).min(self.words.len() as u64 - 1) as usize, 1 << (offset % 64))
    }

    /// How many members are less than `value`, if it is a member.
    pub(super) fn rank(&self, value: i64) -> Option<usize> {
        let (at, bit) = self.locate(value);
        let word = self.words[at];
        (word & bit != 0).then(|| (self.ranks[at] + (word & (bit - 1)).count_ones()) as usize)
    }

    /// Which values are members. The result for a null is arbitrary.
    pub(super) fn contains(&self, values: &[i64]) -> BooleanBuffer {
        BooleanBuffer::collect_bool(values.len(), |row| {
            let (at, bit) = self.locate(values[row]);
            self.words[at] & bit != 0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_ranked_at_both_ends_of_the_integers() {
        let budget = Budget::of(1 << 20);
        for least in [i64::MIN, -70, i64::MAX - 200] {
            let members = [least, least + 63, least + 64, least + 200];
            let set = IntegerSet::of(&Int64Array::from(members.to_vec()), &budget).unwrap();
            let near = (-300..300).map(|step| least.wrapping_add(step));
            for value in near.chain([i64::MIN, 0, i64::MAX]) {
                let expected = members.iter().position(|&member| member == value);
                assert_eq!(set.rank(value), expected);
                assert_eq!(set.contains(&[value]).value(0), expected.is_some());
            }
        }
        assert!(IntegerSet::of(&Int64Array::from(vec![i64::MIN, i64::MAX]), &budget).is_none());
    }
}
