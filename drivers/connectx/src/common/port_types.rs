//! Choosing each port's type, before any port opens.

use sysfs::{PortType, describe};

use crate::{Error, Result};

/// Every assignment of types that the card can do and the request allows; a refusal if there is none.
///
/// The rules are those of Linux's mlx4/main.c `mlx4_check_port_params`.
pub fn combinations(supported: &[Vec<PortType>], mixed: bool, requested: &[PortType]) -> Result<Vec<Vec<PortType>>> {
    let mut possible = vec![Vec::new()];
    for types in supported {
        let longer =
            |start: &Vec<PortType>| types.iter().map(|&next| [start, &[next][..]].concat()).collect::<Vec<_>>();
        possible = possible.iter().flat_map(longer).collect();
    }
    possible.retain(|types| mixed || types.windows(2).all(|pair| pair[0] == pair[1]));

    let fits = |types: &&Vec<PortType>| {
        requested.iter().enumerate().all(|(index, asked)| *asked == PortType::Auto || types.get(index) == Some(asked))
    };
    let allowed: Vec<_> = possible.iter().filter(fits).cloned().collect();
    if !allowed.is_empty() {
        return Ok(allowed);
    }
    let choices: Vec<_> = possible.iter().map(|types| describe(types)).collect();
    let choices = if choices.is_empty() { "none that the driver knows".into() } else { choices.join(", ") };
    let (asked, cause) = (describe(requested), cause(supported, requested));
    Err(Error::PortTypes(format!("the card cannot do {asked}: {cause}; it can do {choices}")))
}

fn cause(supported: &[Vec<PortType>], requested: &[PortType]) -> String {
    for (index, asked) in requested.iter().enumerate().filter(|(_, asked)| **asked != PortType::Auto) {
        match supported.get(index) {
            None => return format!("it has no port {}", index + 1),
            Some(types) if !types.contains(asked) => {
                return format!("port {} does not support {asked}", index + 1);
            }
            Some(_) => {}
        }
    }
    "all its ports must have the same type".into()
}

/// The combination that agrees with `preferred` on the earliest ports.
pub fn closest(combinations: Vec<Vec<PortType>>, preferred: &[PortType]) -> Vec<PortType> {
    let agreement = |types: &Vec<PortType>| types.iter().zip(preferred).map(|(a, b)| a == b).collect::<Vec<_>>();
    combinations.into_iter().max_by_key(agreement).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use PortType::{Auto, Eth, Ib};

    use super::*;

    #[test]
    fn auto_yields_to_a_fixed_port_when_types_cannot_be_mixed() {
        let both = [vec![Ib, Eth], vec![Ib, Eth]];
        let choose = |mixed, requested: &[_], preferred: &[_]| {
            closest(combinations(&both, mixed, requested).unwrap(), preferred)
        };
        assert_eq!(choose(false, &[Auto, Eth], &[Ib, Eth]), [Eth, Eth]);
        assert_eq!(choose(false, &[], &[Ib, Eth]), [Ib, Ib]);
        assert_eq!(choose(true, &[], &[Eth, Ib]), [Eth, Ib]);
        assert_eq!(choose(true, &[Ib], &[Eth, Eth]), [Ib, Eth]);
    }

    #[test]
    fn refusals_name_the_cause_and_what_the_card_can_do() {
        let refusal =
            |supported: &[_], requested: &[_]| combinations(supported, false, requested).unwrap_err().to_string();
        assert_eq!(
            refusal(&[vec![Ib, Eth], vec![Ib, Eth]], &[Ib, Eth]),
            "the card cannot do ib/eth: all its ports must have the same type; it can do ib/ib, eth/eth"
        );
        assert_eq!(refusal(&[vec![Ib]], &[Eth]), "the card cannot do eth: port 1 does not support eth; it can do ib");
        assert_eq!(refusal(&[vec![Ib]], &[Ib, Ib]), "the card cannot do ib/ib: it has no port 2; it can do ib");
    }
}
