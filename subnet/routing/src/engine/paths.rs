//! The shortest permitted ways to one switch.

use std::cmp::Ordering;
use std::ops::Range;

use super::Rules;
use super::columns::{HERE, UNSET};
use super::levels::Levels;

const FAR: u32 = u32::MAX / (2 * COURSES);

/// How a way lies in the tree, if there is one. The better come first.
const DOWN: u32 = 0;
const UP_THEN_DOWN: u32 = 1;
const OTHER: u32 = 2;
const COURSES: u32 = 4;

/// The length of a way and then its course, as one number; the lowest is the best.
type Score = u32;

/// A link goes down the tree, up it or neither, and it ascends or descends in the order.
const KINDS_OF_LINK: usize = 8;

/// The place in [`Paths::scores`] of the best way that begins with `link`.
fn way(rules: &Rules<'_>, from: usize, link: usize) -> u32 {
    let to = rules.graph.to(link);
    let slope = match rules.levels.map(|Levels(levels)| levels[to].cmp(&levels[from])) {
        Some(Ordering::Less) => 0,
        Some(Ordering::Greater) => 1,
        _ => 2,
    };
    (to * KINDS_OF_LINK + 4 * usize::from(rules.descends[link]) + slope) as u32
}

/// The links that begin a best way to one goal, as a bit for each link.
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

/// Made once and aimed at one switch after another.
pub struct Paths<'a> {
    rules: &'a Rules<'a>,
    ways: Vec<u32>,
    goal: usize,
    /// The switches that can reach the goal, nearest first, without the goal.
    pub nearest_first: Vec<u32>,
    distance: Vec<u32>,
    /// The distance by descending links alone.
    descent: Vec<u32>,
    /// For each switch and each kind of link into it, the score of the best way on from there.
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
            ways: (0..switches)
                .flat_map(|from| rules.graph.links_of(from).map(move |link| way(rules, from, link)))
                .collect(),
            goal: usize::MAX,
            nearest_first: Vec::new(),
            distance: vec![FAR; switches],
            descent: vec![FAR; switches],
            scores: vec![[Score::MAX; KINDS_OF_LINK]; switches],
            best: vec![0; switches],
            choices: vec![0; links],
            choice_count: vec![0; switches],
        }
    }

    pub fn aim_at(&mut self, goal: usize) {
        if std::mem::replace(&mut self.goal, goal) == goal {
            return;
        }
        self.measure();
        self.sort_by_distance();
        self.choice_count.fill(0);
        self.best.fill(Score::MAX - 1);
        self.scores.fill([Score::MAX; KINDS_OF_LINK]);
        self.offer(goal, DOWN);
        for position in 0..self.nearest_first.len() {
            let switch = self.nearest_first[position] as usize;
            let (ways, scores) = (&self.ways[self.rules.graph.links_of(switch)], self.scores.as_flattened());
            self.best[switch] = ways.iter().fold(Score::MAX, |best, &way| best.min(scores[way as usize]));
            self.offer(switch, self.best[switch] % COURSES);
        }
    }

    /// Scores the ways into a switch whose own best ways take `course`.
    #[inline]
    fn offer(&mut self, switch: usize, course: u32) {
        let (down, up) = (if course == DOWN { DOWN } else { OTHER }, course.max(UP_THEN_DOWN));
        let [any, descending] = [self.distance[switch], self.descent[switch]].map(|hops| hops * COURSES);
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
            self.distance = graph.distances([self.goal]).0.into_iter().map(|hops| hops.unwrap_or(FAR)).collect();
            return;
        }
        let (descent, distance) = (&mut self.descent[..], &mut self.distance[..]);
        descent.fill(FAR);
        descent[self.goal] = 0;
        for &switch in order.switches[..=order.rank[self.goal]].iter().rev() {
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
        for (link, &way) in (links.start as u32..).zip(&self.ways[links]) {
            choices[count] = link;
            count += usize::from(scores[way as usize] == best);
        }
        self.choice_count[switch] = count as u8;
    }

    #[inline]
    fn choices(&self, switch: usize) -> &[u32] {
        &self.choices[self.rules.graph.first_link(switch)..][..self.choice_count[switch].into()]
    }

    /// Whether `link`, which is one of `switch`, begins one of its best ways.
    #[inline]
    pub fn is_choice(&self, switch: usize, link: usize) -> bool {
        self.scores.as_flattened()[self.ways[link] as usize] == self.best[switch]
    }

    pub fn all_choices(&mut self) -> Choices {
        (0..self.rules.graph.len()).for_each(|switch| self.list_choices(switch));
        self.choices_made()
    }

    /// The choices of the switches that [`complete`](Self::complete) has had to choose for.
    pub fn choices_made(&self) -> Choices {
        let mut bits = vec![0; self.ways.len().div_ceil(64)];
        let links = (0..self.rules.graph.len()).flat_map(|switch| self.choices(switch));
        links.for_each(|link| bits[*link as usize / 64] |= 1 << (link % 64));
        Choices(bits)
    }

    /// Gives each switch that has no entry in `column` one: its entry in `wishes` if that is among
    /// its choices, else one picked by `seed`. The entries already there must form permitted routes.
    ///
    /// Returns whether all the new entries are choices, and so lead to nearer switches.
    pub fn complete(&mut self, column: &mut [u8], wishes: &[u8], seed: u32) -> bool {
        let (rules, graph) = (self.rules, self.rules.graph);
        let mut all_chosen = true;
        column[self.goal] = HERE;
        for position in 0..self.nearest_first.len() {
            let switch = self.nearest_first[position] as usize;
            if column[switch] != UNSET {
                continue;
            }
            let first = graph.first_link(switch);
            let wish = first + usize::from(wishes[switch]);
            let preferred =
                if wishes[switch] < HERE && self.is_choice(switch, wish) { wish } else { self.pick(switch, seed) };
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
            None => self.make_way(column, switch),
        }
        link.is_some()
    }

    /// Routes a switch all of whose choices descend to switches that ascend. One of those is turned
    /// round if that makes its route no longer, or if there is no other way.
    fn make_way(&self, column: &mut [u8], mut switch: usize) {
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
