(def doses [0.01 0.03 0.1 0.3 1 3 10 30 100 300])

(def responses [2.1 1.8 2.9 6.2 17.5 44.8 78.1 93.6 88.0 99.2])

(defquery dose-response
  (let [floor (sample (normal 0 20))
        ceiling (sample (normal 100 50))
        half-dose (exp (sample (normal 0 3)))
        slope (sample (gamma 2 1))
        noise (sample (half-normal 10))
        expected (fn [dose] (+ floor (/ (- ceiling floor) (+ 1 (pow (/ half-dose dose) slope)))))]
    (map (fn [dose response] (observe (student-t-loc-scale 3 (expected dose) noise) response))
         doses
         responses)
    {:half-dose half-dose :slope slope :ceiling ceiling}))
