//! A script's `#SBATCH` and `#PBS` lines mean the same however an editor saved it, a refusal gives
//! a reason, and what is accepted can be sent to the controller.

use drover_model::{Bytes, JobKind};
use drover_pbs::parsers as pbs;
use drover_slurm::failure::Failure;
use drover_slurm::options::{Given, Origin};
use drover_slurm::parsers::sbatch;
use drover_slurm::shared::{Syntax, words};

use crate::{as_on_windows, assert_travels, budget};

pub fn check(script: &[u8]) -> bool {
    for syntax in [Syntax::Directive, Syntax::PbsDirective, Syntax::MultiProg] {
        assert_can_be_quoted(script, syntax);
    }
    let for_sbatch = budget::linear(script, || read_by_sbatch(script));
    let for_qsub = budget::linear(script, || read_by_qsub(script));
    if let Some([marked, plain]) = as_on_windows(script) {
        let wide: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [marked.as_bytes(), plain.as_bytes(), &wide] {
            assert_eq!(meaning(&read_by_sbatch(saved)), meaning(&for_sbatch));
            assert_eq!(meaning(&read_by_qsub(saved)), meaning(&for_qsub));
        }
    }
    let submitted = for_sbatch.and_then(|given| submit_by_sbatch(&given));
    if let Err(Failure { status: 1.., lines }) = &submitted {
        assert!(lines.first().is_some_and(|line| !line.is_empty()), "refused in silence");
    }
    for_qsub.is_ok_and(|given| submit_by_qsub(&given)) | submitted.is_ok()
}

fn assert_can_be_quoted(line: &[u8], syntax: Syntax) {
    let Ok(found) = budget::linear(line, || words(line, syntax)) else { return };
    let quoted = |word: &Bytes| {
        let escaped: Vec<u8> = word.iter().flat_map(|&byte| [b'\\', byte]).collect();
        [b"'", &escaped[..], b"' "].concat()
    };
    let line: Vec<u8> = found.iter().flat_map(quoted).collect();
    assert_eq!(words(&line, syntax), Ok(found));
}

fn meaning<S, E>(read: &Result<Vec<Given<S>>, E>) -> Option<Vec<(&str, &Option<Bytes>, Origin)>> {
    let options = read.as_ref().ok()?.iter();
    Some(options.map(|given| (given.option.name(), &given.value, given.origin)).collect())
}

fn read_by_sbatch(script: &[u8]) -> Result<Vec<Given<sbatch::Request>>, Failure> {
    let found = sbatch::find(&sbatch::checked(script.to_vec())?)?;
    assert!(found.warnings().iter().all(|warning| warning.contains("line")));
    let mut given = sbatch::parse(&sbatch::GRAMMAR, &found.words)?;
    given.extend(sbatch::parse(&sbatch::PBS_GRAMMAR, &found.pbs_words()?)?);
    Ok(given)
}

fn names_file(given: &Given<sbatch::Request>) -> bool {
    match given.option.name() {
        "--nodefile" | "--export-file" => true,
        "--nodelist" | "--exclude" => given.value.as_ref().is_some_and(|it| it.contains(&b'/')),
        _ => false,
    }
}

fn submit_by_sbatch(given: &[Given<sbatch::Request>]) -> Result<(), Failure> {
    if given.iter().any(names_file) {
        return Err(Failure::silent(0));
    }
    let mut request = sbatch::Request::read(&sbatch::GRAMMAR, &[given], Bytes::default())?;
    let mut submission = request.submission(JobKind::Batch, "script".into());
    submission.spec.checkpoint = request.own.checkpoint.spec()?;
    submission.array = request.own.array.take();
    assert_travels(&submission);
    Ok(())
}

fn read_by_qsub(script: &[u8]) -> Result<Vec<Given<pbs::Request>>, drover_pbs::Failure> {
    pbs::Script::new(script.to_vec(), None)?.directives(b"#PBS")
}

fn submit_by_qsub(given: &[Given<pbs::Request>]) -> bool {
    let mut request = pbs::Request::default();
    pbs::GRAMMAR.apply(&mut request, given).is_ok() && crate::values::resolves(&request.resources)
}
