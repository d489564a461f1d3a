"""Finding, following and naming every signal in a band.

- `transform`, `history`: one STFT, from whose recent frames any band's samples are rebuilt.
- `impulses`, `hum`, `averaging`, `noise_floor`, `detection`, `peaks`: peaks that exceed a gamma
  quantile of the noise, in spectra averaged over three durations.
- `grouping`, `linking`, `nesting`, `passband`: one track for each signal.
- `tracker`, `track`: a cumulative sum test on each track's power gives its start and end.
- `identification`, `measurement`, `naming`: the model's probabilities, averaged over a track and
  weighted by the fit of its measurements to each definition.
- `slotted`: sync searches, with successive cancellation.
- `review`: the same checks on `classify`'s segments.
"""
