//! Rolls a status index back to a moment that really happened.
//!
//! Its pages reach the disk in any order, so after a power cut a key's later message can read done
//! while an earlier one does not. Completions are numbered, and only the gapless run after the
//! checkpoint is kept. A killed process leaves no gap, and so loses nothing here.

use std::path::Path;

use super::files::{FileName, WORD_BYTES};
use super::survey::Survey;
use crate::Result;
use crate::disk::Access;
use crate::log::Log;

/// Returns the survey with its checkpoint brought up to date and only live files left.
pub(super) fn recover<'a>(log: &'a Log, dir: &Path) -> Result<Survey<'a>> {
    let mut survey = Survey::new(log, dir)?;
    if survey.names.is_empty() {
        return Ok(survey);
    }
    // Files of lost segments take part too, or their completions would leave gaps.
    let kept = end_of_gapless_run(&survey)?;
    for &name in &survey.names {
        let file = survey.open(name, Access::Write)?;
        survey.each_word(name, &*file, |place, word| match word.completion(place) {
            Some(number) if number > kept => {
                file.write(name.position(place.offset), &[0; WORD_BYTES])
            }
            _ => Ok(()),
        })?;
        // Even if nothing was reset now: a killed process may have left its own resets unsynced,
        // and the numbers beyond `kept` are about to be given out again.
        file.sync()?;
    }
    log.context.disk.sync_dir(dir)?;
    survey.checkpoint.completions = kept;
    survey.checkpoint_file.write(log, dir, survey.checkpoint)?;
    survey.checkpoint_file.sync(log, dir)?;

    let mut live: Vec<FileName> = Vec::new();
    for &name in &survey.names {
        match survey.records_end(name)? {
            Some(_) => live.push(name),
            None => log.context.disk.remove(&name.path(dir))?,
        }
    }
    survey.names = live;
    Ok(survey)
}

fn end_of_gapless_run(survey: &Survey<'_>) -> Result<u64> {
    let durable = survey.checkpoint.completions;
    // The run is no longer than there are words, whatever number a damaged word may claim.
    let mut words = 0;
    for &name in &survey.names {
        words += (survey.open(name, Access::Read)?.size()? / WORD_BYTES) as u64;
    }
    // Bit `n` says that completion `durable + 1 + n` was found.
    let mut found: Vec<u64> = Vec::new();
    for &name in &survey.names {
        survey.each_word(name, &*survey.open(name, Access::Read)?, |place, word| {
            let bit = word
                .completion(place)
                .and_then(|number| number.checked_sub(durable)?.checked_sub(1));
            if let Some(bit) = bit.filter(|&bit| bit < words) {
                let index = (bit / 64) as usize;
                found.resize(found.len().max(index + 1), 0);
                found[index] |= 1 << (bit % 64);
            }
            Ok(())
        })?;
    }
    let full = found.iter().take_while(|&&bits| bits == u64::MAX).count();
    Ok(durable
        + full as u64 * 64
        + found.get(full).map_or(0, |bits| u64::from(bits.trailing_ones())))
}
