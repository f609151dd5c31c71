(defquery survival [months failed coated]
  (let [shape (sample (gamma 2 1))
        normal-draw (sample (normal 2.5 1))
        effect (sample (normal 0 1))]
    (doseq [[age is-coated has-failed] (map vector months coated failed)]
      (let [value (pow (/ age (exp normal-draw)) shape)
            cumulative-hazard (* value (exp (* effect is-coated)))]
        (factor (- cumulative-hazard))
        (when has-failed
          (factor (+ (log (/ (* shape value) age)) (* effect is-coated))))))
    {:shape shape :scale (exp normal-draw) :hazard-ratio (exp effect)}))
