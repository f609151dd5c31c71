;; A memoised recursion: a task ends some time after the later of two earlier ones. How many tasks were there?
(defquery schedule []
  (let [finish (mem (fn [finish task]
                      (if (< task 1)
                        0.0
                        (+ (sample (exponential 1))
                           (max (finish finish (- task 2)) (finish finish (- task 3)))))))
        tasks (+ 4 (sample (poisson 8)))]
    (observe (normal (finish finish tasks) 1) 8)
    tasks))
