(defquery change-point [faults]
  (let [change (sample (uniform-discrete 1 (count faults)))
        before (sample (gamma 2 0.5))
        after (sample (gamma 2 0.5))]
    (doseq [[week number] (map-indexed vector faults)]
      (observe (poisson (if (< week change) before after)) number))
    {:change change :before before :after after}))
