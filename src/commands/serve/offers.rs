//! Decides which models the server offers, and under which names.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use ggml_models::{Found, ModelSource};
use ggml_safe::catalog::Offer;

use crate::console;
use crate::models::resolver;

/// A model that was asked for by name must work. One that was only found is left out if it does not.
pub fn gather(
    named: &[ModelSource],
    folders: &[PathBuf],
    configured: Vec<(String, ModelSource)>,
) -> Result<Vec<Offer>> {
    let mut found = folders.iter().map(ggml_models::in_folder).collect::<Result<Vec<_>, _>>()?.concat();
    if named.is_empty() && folders.is_empty() && configured.is_empty() {
        // Random weights would give nonsense to whoever took the first model.
        found = ggml_models::pulled()?.into_iter().filter(|found| !found.source.is_synthetic()).collect();
    }
    let named = named.iter().map(|source| (source.short_name(), source.clone())).chain(configured);
    let offer = |(name, source)| Ok(Offer::new(name, resolver().resolve(&source)?)?);
    let mut offers = named.map(offer).collect::<Result<Vec<_>>>()?;

    for Found { source, path, .. } in found {
        let name = source.short_name();
        match offers.iter().find(|offer| offer.name() == name) {
            Some(first) if first.path() == path => {}
            Some(first) => {
                console::note(format!("warning: leaving out {path:?}, because {:?} has its name", first.path()))
            }
            None => match Offer::new(name, path) {
                Ok(offer) => offers.push(offer),
                Err(error) => console::note(format!("warning: leaving out {error}")),
            },
        }
    }
    ensure!(
        !offers.is_empty(),
        "there are no models to offer: name some, give --models a folder that has some, or pull some first"
    );
    Ok(offers)
}
