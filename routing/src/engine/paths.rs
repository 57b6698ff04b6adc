//! The shortest permitted ways to one switch.

use std::cmp::Ordering;

use super::Rules;
use super::columns::{HERE, UNSET};
use super::levels::Levels;

const FAR: u32 = u32::MAX / 2;

/// How the best ways from a switch lie in the tree, if there is one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Course {
    Down,
    UpThenDown,
    Other,
}

/// What the search needs to know of a link, packed because it looks at every link for every goal.
struct Way {
    to: u32,
    descends: bool,
    /// The course of a way that begins with this link, by the course from its far end.
    course: [Course; 3],
}

impl Way {
    fn new(rules: &Rules<'_>, from: usize, link: usize) -> Self {
        use Course::{Down, Other, UpThenDown};
        let to = rules.graph.to(link);
        let course = match rules.levels.map(|Levels(levels)| levels[to].cmp(&levels[from])) {
            Some(Ordering::Less) => [Down, Other, Other],
            Some(Ordering::Greater) => [UpThenDown, UpThenDown, Other],
            _ => [Other; 3],
        };
        Self { to: to as u32, descends: rules.descends[link], course }
    }
}

/// Made once and aimed at one switch after another.
pub struct Paths<'a> {
    rules: &'a Rules<'a>,
    ways: Vec<Way>,
    goal: usize,
    /// The switches that can reach the goal, nearest first, without the goal.
    pub nearest_first: Vec<u32>,
    distance: Vec<u32>,
    /// The distance by descending links alone.
    descent: Vec<u32>,
    course: Vec<Course>,
    /// For each switch, the links that begin its best ways, stored from its first link's index on.
    choices: Vec<u32>,
    choice_count: Vec<u8>,
    is_choice: Vec<bool>,
}

impl<'a> Paths<'a> {
    pub fn new(rules: &'a Rules<'a>) -> Self {
        let (switches, links) = (rules.graph.len(), rules.graph.links.len());
        Self {
            rules,
            ways: (0..switches)
                .flat_map(|from| rules.graph.links_of(from).map(move |link| Way::new(rules, from, link)))
                .collect(),
            goal: usize::MAX,
            nearest_first: Vec::new(),
            distance: vec![FAR; switches],
            descent: vec![FAR; switches],
            course: vec![Course::Other; switches],
            choices: vec![0; links],
            choice_count: vec![0; switches],
            is_choice: vec![false; links],
        }
    }

    pub fn aim_at(&mut self, goal: usize) {
        if std::mem::replace(&mut self.goal, goal) == goal {
            return;
        }
        self.measure();
        self.nearest_first.clear();
        let reaching = (0..).zip(&self.distance).filter(|&(_, distance)| (1..FAR).contains(distance));
        self.nearest_first.extend(reaching.map(|(switch, _)| switch));
        self.nearest_first.sort_by_key(|&switch| self.distance[switch as usize]);
        self.is_choice.fill(false);
        self.choice_count.fill(0);
        self.course[goal] = Course::Down;
        for position in 0..self.nearest_first.len() {
            self.find_choices(self.nearest_first[position] as usize);
        }
    }

    fn measure(&mut self) {
        let Rules { graph, order, .. } = self.rules;
        if !self.rules.loop_free {
            self.distance = graph.distances([self.goal]).0.into_iter().map(|hops| hops.unwrap_or(FAR)).collect();
            return;
        }
        self.descent.fill(FAR);
        self.descent[self.goal] = 0;
        for &switch in order.switches[..=order.rank[self.goal]].iter().rev() {
            let hops = self.descent[switch] + 1;
            if hops < FAR {
                for &earlier in self.rules.earlier_neighbours(switch) {
                    self.descent[earlier as usize] = self.descent[earlier as usize].min(hops);
                }
            }
        }
        for &switch in &order.switches {
            let earlier = self.rules.earlier_neighbours(switch).iter();
            self.distance[switch] =
                earlier.fold(self.descent[switch], |best, &next| best.min(self.distance[next as usize] + 1));
        }
    }

    fn find_choices(&mut self, switch: usize) {
        let links = self.rules.graph.links_of(switch);
        let remaining = self.distance[switch] - 1;
        let (ways, courses) = (&self.ways[links.clone()], &self.course[..]);
        let (distance, descent) = (&self.distance[..], &self.descent[..]);
        let (choices, mut count) = (&mut self.choices[links.clone()], 0);
        let mut best = Course::Other;
        for (link, way) in (links.start as u32..).zip(ways) {
            let next = way.to as usize;
            if remaining != if way.descends { descent[next] } else { distance[next] } {
                continue;
            }
            let course = way.course[courses[next] as usize];
            if course != best {
                if course > best {
                    continue;
                }
                (best, count) = (course, 0);
            }
            choices[count] = link;
            count += 1;
        }
        let is_choice = &mut self.is_choice[..];
        choices[..count].iter().for_each(|&link| is_choice[link as usize] = true);
        (self.course[switch], self.choice_count[switch]) = (best, count as u8);
    }

    #[inline]
    pub fn choices(&self, switch: usize) -> &[u32] {
        &self.choices[self.rules.graph.first_link(switch)..][..self.choice_count[switch].into()]
    }

    #[inline]
    pub fn is_choice(&self, link: usize) -> bool {
        self.is_choice[link]
    }

    /// Gives each switch that has no entry in `column` one: its entry in `wishes` if that is among
    /// its choices, else one picked by `seed`. The entries already there must form permitted routes.
    ///
    /// Returns whether all the new entries are choices, and so lead to nearer switches.
    pub fn complete(&self, column: &mut [u8], wishes: &[u8], seed: u32) -> bool {
        let (rules, graph) = (self.rules, self.rules.graph);
        let mut all_chosen = true;
        column[self.goal] = HERE;
        for switch in self.nearest_first.iter().map(|&switch| switch as usize) {
            if column[switch] != UNSET {
                continue;
            }
            let (first, choices) = (graph.first_link(switch), self.choices(switch));
            let wish = first + usize::from(wishes[switch]);
            let preferred = if wishes[switch] < HERE && self.is_choice[wish] {
                wish
            } else if let [only] = choices {
                *only as usize
            } else {
                choices[((seed + switch as u32) % choices.len() as u32) as usize] as usize
            };
            if rules.may_take(column, preferred) {
                column[switch] = (preferred - first) as u8;
            } else {
                all_chosen &= self.choose_another(column, switch, seed);
            }
        }
        all_chosen
    }

    #[cold]
    fn choose_another(&self, column: &mut [u8], switch: usize, seed: u32) -> bool {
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
            let merit = |&link: &usize| (!self.is_choice[link], !self.rules.may_take(column, link), !harmless(&link));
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
