;; Weibull survival with proportional hazards: does a coating make pumps last? Some had not failed when last seen.
;; survival.csv is simulated, with a shape of 1.5, a scale of 12 months and a hazard ratio of 0.5.
(defquery survival [months failed coated]
  (let [shape (sample (gamma 2 1))
        scale (exp (sample (normal 2.5 1)))
        effect (sample (normal 0 1))]
    (doseq [[age has-failed is-coated] (map vector months failed coated)]
      (let [cumulative-hazard (* (pow (/ age scale) shape) (exp (* effect is-coated)))]
        (factor (- cumulative-hazard)) ; it lasted until this age
        (when has-failed
          (factor (log (/ (* shape cumulative-hazard) age)))))) ; and then it failed
    {:shape shape :scale scale :hazard-ratio (exp effect)}))
