//! The shortest permitted paths to one switch.

use std::cmp::Ordering;
use std::ops::Range;

use super::Rules;
use super::columns::{HERE, UNSET};
use super::levels::Levels;

const FAR: u32 = u32::MAX / (2 * SHAPES);

/// How a path lies in the tree, if there is one. The better come first.
const DOWN: u32 = 0;
const UP_THEN_DOWN: u32 = 1;
const OTHER: u32 = 2;
const SHAPES: u32 = 4;

/// The length of a path and then its shape, as one number; the lowest is the best.
type Score = u32;

/// A link goes down the tree, up it or neither, and it ascends or descends in the order.
const KINDS_OF_LINK: usize = 8;

/// The place in [`Paths::scores`] of the best path that begins with `link`.
fn score_index(rules: &Rules<'_>, from: usize, link: usize) -> u32 {
    let to = rules.graph.to(link);
    let slope = match rules.levels.map(|Levels(levels)| levels[to].cmp(&levels[from])) {
        Some(Ordering::Less) => 0,
        Some(Ordering::Greater) => 1,
        _ => 2,
    };
    (to * KINDS_OF_LINK + 4 * usize::from(rules.descends[link]) + slope) as u32
}

/// The links that begin a best path to one destination, as a bit for each link.
#[derive(Clone, Default)]
pub struct Choices(Vec<u64>);

impl Choices {
    #[inline]
    pub fn among(&self, mut links: Range<usize>) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || {
            while !links.is_empty() {
                let ahead = self.0.get(links.start / 64)? >> (links.start % 64);
                if ahead != 0 {
                    links.start += ahead.trailing_zeros() as usize;
                    return links.next();
                }
                links.start = (links.start / 64 + 1) * 64;
            }
            None
        })
    }
}

/// The best paths to one destination switch. It is reused for one after another, to save allocations.
pub struct Paths<'a> {
    rules: &'a Rules<'a>,
    score_indexes: Vec<u32>,
    destination: usize,
    /// The switches that can reach the destination, nearest first, without the destination.
    pub nearest_first: Vec<u32>,
    distance: Vec<u32>,
    /// The distance by descending links alone.
    descent: Vec<u32>,
    /// For each switch and each kind of link into it, the score of the best path on from there.
    scores: Vec<[Score; KINDS_OF_LINK]>,
    /// For each switch, the lowest score of its links.
    best: Vec<Score>,
    /// For each switch, the links with that score, stored from its first link's index on. They are
    /// listed when first needed.
    choices: Vec<u32>,
    choice_count: Vec<u8>,
}

impl<'a> Paths<'a> {
    pub fn new(rules: &'a Rules<'a>) -> Self {
        let (switches, links) = (rules.graph.len(), rules.graph.links.len());
        Self {
            rules,
            score_indexes: (0..switches)
                .flat_map(|from| rules.graph.links_of(from).map(move |link| score_index(rules, from, link)))
                .collect(),
            destination: usize::MAX,
            nearest_first: Vec::new(),
            distance: vec![FAR; switches],
            descent: vec![FAR; switches],
            scores: vec![[Score::MAX; KINDS_OF_LINK]; switches],
            best: vec![0; switches],
            choices: vec![0; links],
            choice_count: vec![0; switches],
        }
    }

    pub fn set_destination(&mut self, destination: usize) {
        if std::mem::replace(&mut self.destination, destination) == destination {
            return;
        }
        self.measure();
        self.sort_by_distance();
        self.choice_count.fill(0);
        self.best.fill(Score::MAX - 1);
        self.scores.fill([Score::MAX; KINDS_OF_LINK]);
        self.offer(destination, DOWN);
        for position in 0..self.nearest_first.len() {
            let switch = self.nearest_first[position] as usize;
            let (score_indexes, scores) =
                (&self.score_indexes[self.rules.graph.links_of(switch)], self.scores.as_flattened());
            self.best[switch] =
                score_indexes.iter().fold(Score::MAX, |best, &score_index| best.min(scores[score_index as usize]));
            self.offer(switch, self.best[switch] % SHAPES);
        }
    }

    /// Scores the paths into a switch whose own best paths take `shape`.
    #[inline]
    fn offer(&mut self, switch: usize, shape: u32) {
        let (down, up) = (if shape == DOWN { DOWN } else { OTHER }, shape.max(UP_THEN_DOWN));
        let [any, descending] = [self.distance[switch], self.descent[switch]].map(|hops| hops * SHAPES);
        self.scores[switch] =
            [any + down, any + up, any + OTHER, 0, descending + down, descending + up, descending + OTHER, 0];
    }

    /// A counting sort, since distances are few.
    fn sort_by_distance(&mut self) {
        let reaching = || (0..).zip(&self.distance).filter(|&(_, distance)| (1..FAR).contains(distance));
        let mut places = vec![0; reaching().map(|(_, &distance)| distance as usize).max().unwrap_or(0) + 2];
        reaching().for_each(|(_, &distance)| places[distance as usize + 1] += 1);
        (1..places.len()).for_each(|distance| places[distance] += places[distance - 1]);
        self.nearest_first.resize(places[places.len() - 1], 0);
        for (switch, &distance) in reaching() {
            self.nearest_first[places[distance as usize]] = switch;
            places[distance as usize] += 1;
        }
    }

    fn measure(&mut self) {
        let Rules { graph, order, .. } = self.rules;
        if !self.rules.loop_free {
            self.distance = graph.distances([self.destination]).0.into_iter().map(|hops| hops.unwrap_or(FAR)).collect();
            return;
        }
        let (descent, distance) = (&mut self.descent[..], &mut self.distance[..]);
        descent.fill(FAR);
        descent[self.destination] = 0;
        for &switch in order.switches[..=order.rank[self.destination]].iter().rev() {
            let hops = descent[switch] + 1;
            if hops < FAR {
                for &earlier in self.rules.earlier_neighbours(switch) {
                    descent[earlier as usize] = descent[earlier as usize].min(hops);
                }
            }
        }
        for &switch in &order.switches {
            let earlier = self.rules.earlier_neighbours(switch).iter();
            distance[switch] = earlier.fold(descent[switch], |best, &next| best.min(distance[next as usize] + 1));
        }
    }

    #[inline(never)]
    fn list_choices(&mut self, switch: usize) {
        let (links, scores, best) = (self.rules.graph.links_of(switch), self.scores.as_flattened(), self.best[switch]);
        let (choices, mut count) = (&mut self.choices[links.clone()], 0);
        for (link, &score_index) in (links.start as u32..).zip(&self.score_indexes[links]) {
            choices[count] = link;
            count += usize::from(scores[score_index as usize] == best);
        }
        self.choice_count[switch] = count as u8;
    }

    #[inline]
    fn choices(&self, switch: usize) -> &[u32] {
        &self.choices[self.rules.graph.first_link(switch)..][..self.choice_count[switch].into()]
    }

    /// Whether `link`, which is one of `switch`, begins one of its best paths.
    #[inline]
    pub fn is_choice(&self, switch: usize, link: usize) -> bool {
        self.scores.as_flattened()[self.score_indexes[link] as usize] == self.best[switch]
    }

    pub fn all_choices(&mut self) -> Choices {
        (0..self.rules.graph.len()).for_each(|switch| self.list_choices(switch));
        self.choices_made()
    }

    /// The choices of the switches that [`complete`](Self::complete) has had to choose for.
    pub fn choices_made(&self) -> Choices {
        let mut bits = vec![0; self.score_indexes.len().div_ceil(64)];
        let links = (0..self.rules.graph.len()).flat_map(|switch| self.choices(switch));
        links.for_each(|link| bits[*link as usize / 64] |= 1 << (link % 64));
        Choices(bits)
    }

    /// Gives each switch that has no entry in `column` one: its entry in `preferences` if that is among
    /// its choices, else one picked by `seed`. The entries already there must form permitted routes.
    ///
    /// Returns whether all the new entries are choices, and so lead to nearer switches.
    pub fn complete(&mut self, column: &mut [u8], preferences: &[u8], seed: u32) -> bool {
        let (rules, graph) = (self.rules, self.rules.graph);
        let mut all_chosen = true;
        column[self.destination] = HERE;
        for position in 0..self.nearest_first.len() {
            let switch = self.nearest_first[position] as usize;
            if column[switch] != UNSET {
                continue;
            }
            let first = graph.first_link(switch);
            let preference = first + usize::from(preferences[switch]);
            let preferred = if preferences[switch] < HERE && self.is_choice(switch, preference) {
                preference
            } else {
                self.pick(switch, seed)
            };
            if rules.may_take(column, preferred) {
                column[switch] = (preferred - first) as u8;
            } else {
                all_chosen &= self.choose_another(column, switch, seed);
            }
        }
        all_chosen
    }

    #[inline]
    fn pick(&mut self, switch: usize, seed: u32) -> usize {
        if self.choice_count[switch] == 0 {
            self.list_choices(switch);
        }
        match self.choices(switch) {
            [only] => *only as usize,
            choices => choices[((seed + switch as u32) % choices.len() as u32) as usize] as usize,
        }
    }

    #[cold]
    fn choose_another(&mut self, column: &mut [u8], switch: usize, seed: u32) -> bool {
        self.list_choices(switch);
        let choices = self.choices(switch);
        let (earlier, later) = choices.split_at((seed as usize + switch) % choices.len());
        let link =
            later.iter().chain(earlier).map(|&link| link as usize).find(|&link| self.rules.may_take(column, link));
        match link {
            Some(link) => column[switch] = (link - self.rules.graph.first_link(switch)) as u8,
            None => self.route_past_ascents(column, switch),
        }
        link.is_some()
    }

    /// Routes a switch whose best links all descend to switches that ascend, which the order forbids. One of those
    /// switches is made to descend too, if that does not lengthen its route or if there is no other path.
    fn route_past_ascents(&self, column: &mut [u8], mut switch: usize) {
        let Rules { graph, descends, .. } = self.rules;
        let harmless = |link: &usize| self.descent[graph.to(*link)] == self.distance[graph.to(*link)];
        let ascending = graph.links_of(switch).filter(|&link| !descends[link]);
        if !self.choices(switch).iter().any(|&link| harmless(&(link as usize)))
            && let Some(link) = ascending.min_by_key(|&link| self.distance[graph.to(link)])
        {
            column[switch] = (link - graph.first_link(switch)) as u8;
            return;
        }
        // Turning a switch to descend never breaks a route that leads into it.
        loop {
            let closer = |&link: &usize| descends[link] && self.descent[graph.to(link)] + 1 == self.descent[switch];
            let merit =
                |&link: &usize| (!self.is_choice(switch, link), !self.rules.may_take(column, link), !harmless(&link));
            let Some(link) = graph.links_of(switch).filter(closer).min_by_key(merit) else {
                return;
            };
            column[switch] = (link - graph.first_link(switch)) as u8;
            if self.rules.may_take(column, link) {
                return;
            }
            switch = graph.to(link);
        }
    }
}
