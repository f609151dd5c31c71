(defquery survival [months failed coated]
  (let [shape (sample (gamma 2 1))
        scale (exp (sample (normal 2.5 1)))
        effect (sample (normal 0 1))]
    (doseq [[age has-failed is-coated] (map vector months failed coated)]
      (let [cumulative-hazard (* (pow (/ age scale) shape) (exp (* effect is-coated)))]
        (factor (- cumulative-hazard))
        (when has-failed
          (factor (log (/ (* shape cumulative-hazard) age))))))
    {:shape shape :scale scale :hazard-ratio (exp effect)}))
